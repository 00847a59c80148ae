# For `promtool test rules`. In each case the instance `bad` must alert, and `good` must not.
rule_files: [../../conf/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="mcring", instance="bad"}', values: 0x400}
      - {series: 'up{job="mcring", instance="good"}', values: 1x400}

      - {series: 'mcring_pool_live_servers{instance="bad"}', values: 0x400}
      - {series: 'mcring_pool_live_servers{instance="good"}', values: 1x400}

      - {series: 'mcring_requests_total{instance="bad", command="get"}', values: 0+900x400}
      - {series: 'mcring_requests_total{instance="bad", command="set"}', values: 0+100x400}
      - {series: 'mcring_errors_total{instance="bad", cause="timeout"}', values: 0+20x400}
      - {series: 'mcring_requests_total{instance="good", command="get"}', values: 0+1000x400}
      - {series: 'mcring_errors_total{instance="good", cause="timeout"}', values: 0+5x400}
      - {series: 'mcring_errors_total{instance="good", cause="bad_request"}', values: 0+500x400}

      - {series: 'mcring_missed_writes_unrecorded_total{instance="bad"}', values: 0+1x400}
      - {series: 'mcring_missed_writes_unrecorded_total{instance="good"}', values: 7x400}

      - {series: 'mcring_server_up{instance="bad"}', values: 0x400}
      - {series: 'mcring_server_safe_to_switch_off{instance="bad"}', values: 0x400}
      - {series: 'mcring_server_up{instance="good"}', values: 0x400}
      - {series: 'mcring_server_safe_to_switch_off{instance="good"}', values: 1x400}

      - {series: 'mcring_server_duration_seconds_bucket{instance="bad", le="0.06"}', values: 0+90x400}
      - {series: 'mcring_server_duration_seconds_bucket{instance="bad", le="+Inf"}', values: 0+99x400}
      - {series: 'mcring_server_duration_seconds_bucket{instance="good", le="0.01"}', values: 0+99x400}
      - {series: 'mcring_server_duration_seconds_bucket{instance="good", le="+Inf"}', values: 0+99x400}

      - {series: 'mcring_last_reload_failed{instance="bad"}', values: 1x400}
      - {series: 'mcring_last_reload_failed{instance="good"}', values: 1x10 0x390}

      - {series: 'mcring_buffered_bytes{instance="bad"}', values: 70x400}
      - {series: 'mcring_missed_writes_bytes{instance="bad"}', values: 20x400}
      - {series: 'mcring_memory_limit_bytes{instance="bad"}', values: 100x400}
      - {series: 'mcring_buffered_bytes{instance="good"}', values: 70x400}
      - {series: 'mcring_missed_writes_bytes{instance="good"}', values: 0x400}
      - {series: 'mcring_memory_limit_bytes{instance="good"}', values: 100x400}

      - {series: 'mcring_clients_dropped_total{instance="bad", reason="max_clients"}', values: 0+1x400}
      - {series: 'mcring_clients_dropped_total{instance="good", reason="protocol"}', values: 0+1x400}

      - {series: 'mcring_accept_pauses_total{instance="bad"}', values: 0+1x400}
      - {series: 'mcring_accept_pauses_total{instance="good"}', values: 7x400}

      - {series: 'mcring_sweep_incomplete{instance="bad"}', values: 1x400}
      - {series: 'mcring_sweep_incomplete{instance="good"}', values: 0x400}

      - {series: 'mcring_server_failing{instance="bad"}', values: 0x370 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1}
      - {series: 'mcring_server_failing{instance="good"}', values: 0x387 1 0x10}

      - {series: 'mcring_pool_file_differs{instance="bad"}', values: 1x400}
      - {series: 'mcring_pool_file_differs{instance="good"}', values: 0x360 1x40}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 390m
        exp_samples: [{labels: '{instance="bad"}', value: 13}]

  # This alert is about a job, not an instance. The job `good` changes one proxy five minutes late.
  - interval: 1m
    input_series:
      - {series: 'mcring_pool_fingerprint_info{job="bad", instance="1", pool="p", fingerprint="a"}', values: 1x30}
      - {series: 'mcring_pool_fingerprint_info{job="bad", instance="2", pool="p", fingerprint="b"}', values: 1x30}
      - {series: 'mcring_pool_fingerprint_info{job="good", instance="3", pool="p", fingerprint="c"}', values: 1x10 stale}
      - {series: 'mcring_pool_fingerprint_info{job="good", instance="3", pool="p", fingerprint="d"}', values: _x11 1x19}
      - {series: 'mcring_pool_fingerprint_info{job="good", instance="4", pool="p", fingerprint="c"}', values: 1x15 stale}
      - {series: 'mcring_pool_fingerprint_info{job="good", instance="4", pool="p", fingerprint="d"}', values: _x16 1x14}
      - {series: 'mcring_pool_fingerprint_info{job="good", instance="4", pool="q", fingerprint="e"}', values: 1x30}
    promql_expr_test:
      - expr: count by (job, pool) (count_over_time(ALERTS{alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples: [{labels: '{job="bad", pool="p"}', value: 1}]

  # Each instance is named after what is wrong with it. `good` has each trouble only briefly.
  - interval: 1m
    input_series:
      - {series: 'mcring_state_failed{instance="state"}', values: 1x90}
      - {series: 'mcring_state_failed{instance="good"}', values: 0x9 1 0x80}

      - {series: 'mcring_group_connected{instance="etcd"}', values: 0x90}
      - {series: 'mcring_group_connected{instance="good"}', values: 1x9 0 0 1x80}

      - {series: 'mcring_group_placement_refused{instance="refused"}', values: 1x90}
      - {series: 'mcring_group_placement_refused{instance="good"}', values: 1x3 0x87}

      - {series: 'mcring_group_file_differs{instance="file"}', values: 1x90}
      - {series: 'mcring_group_file_differs{instance="good"}', values: 1x45 0x45}

      - {series: 'mcring_server_withheld{instance="withheld"}', values: 1x90}
      - {series: 'mcring_server_up{instance="withheld"}', values: 1x90}
      - {series: 'mcring_server_withheld{instance="good"}', values: 1x30 0x60}
      - {series: 'mcring_server_up{instance="good"}', values: 0x28 1x62}
      - {series: 'mcring_server_safe_to_switch_off{instance="good"}', values: 1x90}

      - {series: 'mcring_pool_refused{instance="newer"}', values: 1x90}
      - {series: 'mcring_pool_live_servers{instance="newer"}', values: 3x90}
      - {series: 'mcring_pool_refused{instance="good"}', values: 0x9 1 0x80}
      - {series: 'mcring_pool_live_servers{instance="good"}', values: 3x90}

      - {series: 'mcring_change_step{instance="learning"}', values: 3x90}
      # One step after another, a long hand-over, and rest.
      - {series: 'mcring_change_step{instance="good"}', values: 1x4 2x9 3 4 5x30 6 0x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (count_over_time(ALERTS{alertstate="firing"}[90m]))
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="McringStateFailed", instance="state"}', value: 1}
          - {labels: '{alertname="McringGroupOutOfTouch", instance="etcd"}', value: 1}
          - {labels: '{alertname="McringGroupPlacementRefused", instance="refused"}', value: 1}
          - {labels: '{alertname="McringGroupFileDiffers", instance="file"}', value: 1}
          - {labels: '{alertname="McringServerWithheld", instance="withheld"}', value: 1}
          - {labels: '{alertname="McringCannotServe", instance="newer"}', value: 1}
          - {labels: '{alertname="McringChangeStuck", instance="learning"}', value: 1}

  # A wait that lasts is named once for all proxies, and is not called stuck as well.
  - interval: 1m
    input_series:
      - {series: 'mcring_change_step{instance="1", pool="p"}', values: 1x30}
      - {series: 'mcring_change_waiting_for{instance="1", pool="p", kind="proxy", name="web:1", reason="has another file"}', values: 1x30}
      - {series: 'mcring_change_waiting_for{instance="2", pool="p", kind="proxy", name="web:1", reason="has another file"}', values: 1x30}
      - {series: 'mcring_change_waiting_for{instance="1", pool="p", kind="proxy", name="web:2", reason="has another file"}', values: _x27 1x3}
    alert_rule_test:
      - {alertname: McringChangeStuck, eval_time: 30m}
      - alertname: McringChangeWaits
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, pool: p, kind: proxy, name: "web:1", reason: has another file}
            exp_annotations: {summary: "A change of pool p waits for proxy web:1, which has another file."}
