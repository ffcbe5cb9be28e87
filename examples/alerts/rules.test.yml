# promtool test rules rules.test.yml
rule_files: [rules.yml]
tests:
  - name: nothing fires on a healthy pipeline, and every rule fires on a failing one
    interval: 1m
    input_series:
      - { series: 'up{job="sealpipe"}', values: 1x20 0x20 }
      - { series: 'sealpipe_checkpoint_errors_total{component="app"}', values: 0x20 1+1x20 }
      - { series: 'sealpipe_failed_calls_total{component="redact",reason="module_trap"}', values: _x30 1x10 }
      - { series: 'sealpipe_rejected_events_total{component="app",reason="file_gap"}', values: _x30 1x10 }
      - { series: 'sealpipe_buffer_bytes{component="out"}', values: 10x20 90x20 }
      - { series: 'sealpipe_buffer_max_bytes{component="out"}', values: 100x40 }
      - { series: 'sealpipe_requests_total{component="out"}', values: 0+10x40 }
      - { series: 'sealpipe_failed_requests_total{component="out",reason="throttled"}', values: 0+1x20 30+10x20 }
      - { series: 'sealpipe_retries_total{component="out"}', values: 0+1x20 30+10x20 }
      - { series: 'sealpipe_blocked{component="out"}', values: 0x20 1x20 }
      - { series: 'sealpipe_acknowledgement_lag_seconds{component="app"}', values: 1x20 60+60x20 }
      - { series: 'sealpipe_reload_refused{component=""}', values: 0x20 1x20 }
    promql_expr_test:
      - expr: count(ALERTS)
        eval_time: 19m
        exp_samples: []
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 38m
        exp_samples: [{ labels: "{}", value: 11 }]
