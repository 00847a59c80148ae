# Prometheus alert rules for mcring. List this file under `rule_files`, and set the thresholds to
# suit your traffic. McringUnreachable takes the scrape job to be called `mcring`.
groups:
  - name: mcring
    rules:
      - alert: McringUnreachable
        expr: up{job="mcring"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: McringPoolDown
        expr: mcring_pool_live_servers == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has no live server."

      - alert: McringCannotServe
        expr: mcring_pool_refused == 1 and mcring_pool_live_servers > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot go by the map of pool {{ $labels.pool }}. `mcring status` says why."

      - alert: McringErrors
        expr: |
          sum without (cause) (rate(mcring_errors_total{cause!~"bad_request|too_large"}[5m]))
            / sum without (command) (rate(mcring_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail."

      - alert: McringMissedWritesLost
        expr: increase(mcring_missed_writes_unrecorded_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A server missed more writes than were recorded, so all its items are deleted."

      # Takes the proxies of one job to be meant to agree. If a job has several fleets, add the
      # label that tells them apart to both lists.
      - alert: McringProxiesDisagree
        expr: count by (job, pool) (count by (job, pool, fingerprint) (mcring_pool_fingerprint_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Proxies place the keys of pool {{ $labels.pool }} in {{ $value }} different ways."

      - alert: McringServerDown
        expr: mcring_server_up == 0 unless mcring_server_safe_to_switch_off == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.server }} is down."

      # A server that keeps going down and coming back never sets off the alert above.
      - alert: McringServerFailing
        expr: avg_over_time(mcring_server_failing[5m]) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.server }} is up, but fails requests. `mcring status` says how."

      - alert: McringServerSlow
        expr: histogram_quantile(0.99, rate(mcring_server_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.server }} takes over 50 ms for one request in a hundred."

      - alert: McringReloadFailed
        expr: mcring_last_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A reload or an upgrade has failed, and a restart may fail too."

      - alert: McringMemoryNearLimit
        expr: (mcring_buffered_bytes + mcring_missed_writes_bytes) / mcring_memory_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of memory_limit is in use."

      - alert: McringClientsDropped
        expr: increase(mcring_clients_dropped_total{reason!~"protocol|line_length|tls|login|rule"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Clients are being closed for {{ $labels.reason }}."

      - alert: McringOutOfDescriptors
        expr: increase(mcring_accept_pauses_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "New clients are waiting because the proxy has run out of descriptors."

      - alert: McringSweepIncomplete
        expr: mcring_sweep_incomplete == 1
        labels: {severity: warning}
        annotations:
          summary: "The sweep of pool {{ $labels.pool }} lost keys, or left them on their previous owners."

      # Many proxies may report the same wait.
      - alert: McringChangeWaits
        expr: max without (instance) (mcring_change_waiting_for) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A change of pool {{ $labels.pool }} waits for {{ $labels.kind }} {{ $labels.name }}, which {{ $labels.reason }}."

      # Only the step `moving` is meant to take long.
      - alert: McringChangeStuck
        expr: |
          mcring_change_step != 0 != 5 and changes(mcring_change_step[5m]) == 0
            unless ignoring (kind, name, reason) mcring_change_waiting_for
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A change of pool {{ $labels.pool }} makes no progress. Ask `mcring status`, here and at its leader."

      - alert: McringFileDiffers
        expr: mcring_pool_file_differs == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The file of {{ $labels.instance }} differs from the map of pool {{ $labels.pool }}. Give every proxy the same file."

      - alert: McringStateFailed
        expr: mcring_state_failed == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "state_dir cannot be written, so a restart would forget missed writes."

      - alert: McringGroupOutOfTouch
        expr: mcring_group_connected == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is out of touch with etcd, and misses what group {{ $labels.group }} does."

      - alert: McringGroupPlacementRefused
        expr: mcring_group_placement_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot take up the placement of group {{ $labels.group }}."

      - alert: McringGroupFileDiffers
        expr: mcring_group_file_differs == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The file of {{ $labels.instance }} is not what group {{ $labels.group }} routes by."

      # A server that is down has an alert of its own.
      - alert: McringServerWithheld
        expr: mcring_server_withheld == 1 and mcring_server_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.server }} is up but not read, since it has yet to be cleaned of the writes that it missed."
