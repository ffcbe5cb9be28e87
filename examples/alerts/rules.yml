# Prometheus alert rules for a scrape job named "sealpipe". docs/monitoring.md explains each series.
#
# A series with a `reason` appears at its first count, and increase() misses that step, so those
# rules also look for a series that is new.
groups:
  - name: sealpipe
    rules:
      - alert: SealpipeDown
        expr: up{job="sealpipe"} == 0 or absent(up{job="sealpipe"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: sealpipe cannot be scraped
      - alert: SealpipeCheckpointErrors
        expr: increase(sealpipe_checkpoint_errors_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.component }} cannot save its position"
      - alert: SealpipeModuleFaults
        expr: >
          increase(sealpipe_failed_calls_total[10m]) > 0
          or (sealpipe_failed_calls_total > 0 unless sealpipe_failed_calls_total offset 10m)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.component }} fails with {{ $labels.reason }}"
      - alert: SealpipeEventsRejected
        expr: >
          increase(sealpipe_rejected_events_total[10m]) > 0
          or (sealpipe_rejected_events_total > 0 unless sealpipe_rejected_events_total offset 10m)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.component }} rejects events as {{ $labels.reason }}"
      - alert: SealpipeEventsLost
        expr: >
          increase(sealpipe_rejected_events_total{reason=~"file_gap|kafka_gap|buffer_damaged"}[10m]) > 0
          or (sealpipe_rejected_events_total{reason=~"file_gap|kafka_gap|buffer_damaged"} > 0
              unless sealpipe_rejected_events_total offset 10m)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.component }} reports {{ $labels.reason }}, so events may be lost"
      - alert: SealpipeDiskBufferFilling
        expr: sealpipe_buffer_bytes / sealpipe_buffer_max_bytes > 0.75
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The disk buffer of {{ $labels.component }} is {{ $value | humanizePercentage }} full"
      - alert: SealpipeRequestsFailing
        expr: >
          sum without (reason) (rate(sealpipe_failed_requests_total[5m]))
          / rate(sealpipe_requests_total[5m]) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests of {{ $labels.component }} fail"
      - alert: SealpipeRetrying
        expr: increase(sealpipe_retries_total[5m]) > 10
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.component }} keeps retrying"
      - alert: SealpipeBlocked
        expr: sealpipe_blocked > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.component }} has been failing for ten minutes"
      - alert: SealpipeAcknowledgementLag
        expr: sealpipe_acknowledgement_lag_seconds > 120
        labels: { severity: critical }
        annotations:
          summary: "Events have waited {{ $value | humanizeDuration }} in {{ $labels.component }}"
      - alert: SealpipeReloadRefused
        expr: sealpipe_reload_refused > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The config on disk was refused, and an older one runs
