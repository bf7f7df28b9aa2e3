# Prometheus alert rules. docs/operations.md says what to do about each.
groups:
  - name: tailrace
    rules:
      - alert: TailraceDown
        expr: up{job=~".*tailrace.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: TailraceRestarting
        expr: changes(process_start_time_seconds[30m]) > 3 and on (job, instance) tailrace_build_info
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."

      - alert: TailraceConnectorFailed
        expr: tailrace_connector_state{state="failed"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Connector {{ $labels.pipeline }} has failed."

      - alert: TailraceWaiting
        expr: tailrace_waiting{on!="watermark"} == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} is waiting on {{ $labels.on }}."

      # Both figures have to be high throughout: after a quiet spell, the first record meets an old commit.
      - alert: TailraceNotCommitting
        expr: >-
          tailrace_commit_age_seconds > 300
          and on (job, instance, pipeline, stage) tailrace_lag_records > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} has records to commit, and does not."

      - alert: TailraceLagging
        expr: max by (job, pipeline, stage) (tailrace_lag_seconds) > 300
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} is more than five minutes behind."

      - alert: TailraceRejecting
        expr: >-
          sum by (job, pipeline, stage, reason) (increase(tailrace_rejects_total[10m]))
          > on (job, pipeline, stage) group_left
          0.01 * sum by (job, pipeline, stage) (increase(tailrace_records_in_total[10m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} rejects over 1% of its records as {{ $labels.reason }}."

      # A stage without input has no window to close.
      - alert: TailraceWindowsStuck
        expr: >-
          tailrace_waiting{on="watermark"} == 1
          and ignoring (on) increase(tailrace_records_in_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} reads records, but its watermark stands still."

      - alert: TailraceStateNearLimit
        expr: sum without (stage) (tailrace_state_bytes) > 0.8 * tailrace_state_limit_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} has used over 80% of the memory for state."

      - alert: TailraceRollingBack
        expr: increase(tailrace_rollbacks_total[15m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} keeps going back to its last commit."

      - alert: TailraceUpkeepFailing
        expr: increase(tailrace_upkeep_failures_total[15m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Upkeep of {{ $labels.pipeline }}'s tables keeps failing."
