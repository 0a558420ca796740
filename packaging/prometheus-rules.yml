# Sample alerts for the metrics of "pmfs info --prometheus". The thresholds are yours to change.
groups:
  - name: pmfs
    rules:
      - alert: PmfsNeedsRescue
        expr: pmfs_alert{kind!~"repairs|unmirrored"} == 1
        labels: {severity: critical}
        annotations:
          summary: 'Pool {{ or $labels.label $labels.uuid }} reports {{ $labels.kind }}; run "pmfs info --check"'

      - alert: PmfsNeedsAttention
        expr: pmfs_alert{kind=~"repairs|unmirrored"} == 1
        labels: {severity: warning}
        annotations:
          summary: 'Pool {{ or $labels.label $labels.uuid }} reports {{ $labels.kind }}; run "pmfs info --check"'

      - alert: PmfsPoolNearlyFull
        expr: pmfs_available_bytes / pmfs_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'Pool {{ or $labels.label $labels.uuid }} has {{ humanizePercentage $value }} available'

      - alert: PmfsQuotaNearlyReached
        expr: >-
          pmfs_quota_used_bytes / pmfs_quota_limit_bytes > 0.9
          or pmfs_quota_used_files / pmfs_quota_limit_files > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.path $labels.inode }} in pool {{ or $labels.label $labels.uuid }} is at {{ humanizePercentage $value }} of its quota'

      # The weekly timer has missed two turns, or the pool has never been scrubbed.
      - alert: PmfsScrubOverdue
        expr: time() - pmfs_last_scrub_timestamp_seconds > 15 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: 'Pool {{ or $labels.label $labels.uuid }} has not been scrubbed for 15 days'

      - alert: PmfsServerKeepsRestarting
        expr: increase(pmfs_server_restarts_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: 'The server of pool {{ or $labels.label $labels.uuid }} keeps restarting; see syslog'

      # A mount that is gone or dead gives no metrics, and the node exporter serves the last ones.
      - alert: PmfsMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~".*pmfs[^/]*"} > 600
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.file }} is no longer written; is the pool mounted?'
