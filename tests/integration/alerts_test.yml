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

      - {series: 'mcring_missed_writes_unrecorded_total{instance="bad", auto_flush="no"}', values: 0+1x400}
      - {series: 'mcring_missed_writes_unrecorded_total{instance="good", auto_flush="no"}', values: 7x400}
      - {series: 'mcring_missed_writes_unrecorded_total{instance="good", auto_flush="yes"}', values: 0+1x400}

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

      - {series: 'mcring_sweep_state{instance="bad"}', values: 3x400}
      - {series: 'mcring_sweep_state{instance="good"}', values: 2x400}

      - {series: 'mcring_handover_remaining_seconds{instance="bad"}', values: +Inf+0x400}
      - {series: 'mcring_handover_remaining_seconds{instance="good"}', values: 86400-60x400}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 390m
        exp_samples: [{labels: '{instance="bad"}', value: 12}]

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
