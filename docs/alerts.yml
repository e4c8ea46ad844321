# Example alert rules for Prometheus. They suit a poll_interval of up to two minutes.
groups:
  - name: tracker
    rules:
      - alert: TrackerNotScraped
        expr: up{job="tracker"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "`tracker serve` is down, or cannot read the database"

      - alert: TrackerDaemonDown
        expr: tracker_daemons == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No daemon is running, so no job is submitted or tracked

      - alert: TrackerPollsStale
        expr: tracker_last_good_poll_age_seconds > 600 and on (instance) tracker_daemons > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.name }} has not answered for over 10 minutes

      - alert: TrackerFailing
        expr: tracker_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.name }} keeps failing; run `tracker doctor`

      - alert: TrackerPollsSlow
        expr: tracker_poll_duration_seconds > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Polls of the {{ $labels.kind }} {{ $labels.name }} take over 30 seconds

      # A hook stays in the outbox for as long as it runs, and has a time limit of its own.
      - alert: TrackerOutboxLate
        expr: tracker_outbox_age_seconds{target!="hooks"} > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Effects for {{ $labels.target }} have waited for over 15 minutes

      - alert: TrackerJobsStuck
        expr: tracker_stuck_jobs > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Jobs on {{ $labels.cluster }} are stuck ({{ $labels.cause }}); run `tracker stuck`
