# For `promtool test rules`: each alert fires for the pipeline "ill", and none for "well".
rule_files: [../../deploy/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="tailrace", instance="ill"}', values: 0x60 }
      - { series: 'up{job="tailrace", instance="well"}', values: 1x60 }
      - { series: 'up{job="other", instance="well"}', values: 0x60 }
      - { series: 'process_start_time_seconds{instance="ill"}', values: 0+60x60 }
      - { series: 'process_start_time_seconds{instance="well"}', values: 0x40 1x20 }
      - { series: 'process_start_time_seconds{instance="other"}', values: 0+60x60 }
      - { series: 'tailrace_build_info{instance="ill"}', values: 1x60 }
      - { series: 'tailrace_build_info{instance="well"}', values: 1x60 }
      - { series: 'tailrace_connector_state{pipeline="ill", state="failed"}', values: 1x60 }
      - { series: 'tailrace_connector_state{pipeline="well", state="failed"}', values: 0x60 }
      - { series: 'tailrace_connector_state{pipeline="well", state="running"}', values: 1x60 }
      - { series: 'tailrace_waiting{pipeline="ill", on="commit"}', values: 1x60 }
      - { series: 'tailrace_waiting{pipeline="well", on="commit"}', values: 0x57 1x3 }
      - { series: 'tailrace_waiting{pipeline="ill", on="watermark"}', values: 1x60 }
      - { series: 'tailrace_waiting{pipeline="quiet", on="watermark"}', values: 1x60 }
      - { series: 'tailrace_records_in_total{pipeline="ill"}', values: 0+1000x60 }
      - { series: 'tailrace_records_in_total{pipeline="well"}', values: 0+1000x60 }
      - { series: 'tailrace_records_in_total{pipeline="quiet"}', values: 5x60 }
      - { series: 'tailrace_rejects_total{pipeline="ill", reason="late"}', values: 0+20x60 }
      - { series: 'tailrace_rejects_total{pipeline="well", reason="late"}', values: 0+5x60 }
      - { series: 'tailrace_commit_age_seconds{pipeline="ill"}', values: 0+60x60 }
      - { series: 'tailrace_commit_age_seconds{pipeline="well"}', values: 5x60 }
      - { series: 'tailrace_commit_age_seconds{pipeline="quiet"}', values: 0+60x60 }
      - { series: 'tailrace_lag_records{pipeline="ill", partition="0"}', values: 9x60 }
      - { series: 'tailrace_lag_records{pipeline="well", partition="0"}', values: 9x60 }
      - { series: 'tailrace_lag_records{pipeline="quiet", partition="0"}', values: 0x59 1 }
      - { series: 'tailrace_lag_seconds{pipeline="ill", partition="0"}', values: 0+60x60 }
      - { series: 'tailrace_lag_seconds{pipeline="well", partition="0"}', values: 9x60 }
      - { series: 'tailrace_state_bytes{pipeline="ill", stage="tables"}', values: 45x60 }
      - { series: 'tailrace_state_bytes{pipeline="ill", stage="topics"}', values: 45x60 }
      - { series: 'tailrace_state_bytes{pipeline="well", stage="topics"}', values: 45x60 }
      - { series: 'tailrace_state_limit_bytes{pipeline="ill"}', values: 100x60 }
      - { series: 'tailrace_state_limit_bytes{pipeline="well"}', values: 100x60 }
      - { series: 'tailrace_rollbacks_total{pipeline="ill"}', values: 0+2x60 }
      - { series: 'tailrace_rollbacks_total{pipeline="well"}', values: 0x55 2x5 }
      - { series: 'tailrace_upkeep_failures_total{pipeline="ill"}', values: 0+1x60 }
      - { series: 'tailrace_upkeep_failures_total{pipeline="well"}', values: 0x50 1x10 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 60m
        exp_samples: [{ value: 11 }]
      - expr: ALERTS{alertstate="firing", pipeline!="ill", instance!="ill"}
        eval_time: 60m
        exp_samples: []
