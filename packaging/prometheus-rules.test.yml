# promtool test rules packaging/prometheus-rules.test.yml
#
# Each rule has a pool that is just bad enough for it, and one that is not.
rule_files: [prometheus-rules.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - {series: 'pmfs_alert{uuid="1",label="bad",kind="damage"}', values: 1x12}
      - {series: 'pmfs_alert{uuid="2",kind="repairs"}', values: 1x12}
      - {series: 'pmfs_alert{uuid="3",kind="damage"}', values: 0x12}
      - {series: 'pmfs_alert{uuid="3",kind="repairs"}', values: 0x12}
      - {series: 'pmfs_size_bytes{uuid="1"}', values: 100x12}
      - {series: 'pmfs_available_bytes{uuid="1"}', values: 9x12}
      - {series: 'pmfs_size_bytes{uuid="3"}', values: 100x12}
      - {series: 'pmfs_available_bytes{uuid="3"}', values: 11x12}
      - {series: 'pmfs_quota_limit_bytes{uuid="1",path="/large"}', values: 100x12}
      - {series: 'pmfs_quota_used_bytes{uuid="1",path="/large"}', values: 91x12}
      - {series: 'pmfs_quota_limit_files{uuid="1",inode="7"}', values: 100x12}
      - {series: 'pmfs_quota_used_files{uuid="1",inode="7"}', values: 95x12}
      - {series: 'pmfs_quota_limit_bytes{uuid="3",path="/small"}', values: 100x12}
      - {series: 'pmfs_quota_used_bytes{uuid="3",path="/small"}', values: 89x12}
      - {series: 'pmfs_quota_used_files{uuid="3",path="/small"}', values: 1000x12}
      # The test's clock starts at 0, so these are 16 and 14 days ago.
      - {series: 'pmfs_last_scrub_timestamp_seconds{uuid="1"}', values: -1382400x12}
      - {series: 'pmfs_last_scrub_timestamp_seconds{uuid="3"}', values: -1209600x12}
      - {series: 'pmfs_server_restarts_total{uuid="1"}', values: 0+1x12}
      - {series: 'pmfs_server_restarts_total{uuid="3"}', values: 8x5 9x6}
      - {series: 'node_textfile_mtime_seconds{file="/run/pmfs-dead.prom"}', values: 0x12}
      - {series: 'node_textfile_mtime_seconds{file="/run/pmfs-live.prom"}', values: 0+300x12}
      - {series: 'node_textfile_mtime_seconds{file="/run/apt.prom"}', values: 0x12}
    alert_rule_test:
      - alertname: PmfsNeedsRescue
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, uuid: "1", label: bad, kind: damage}
            exp_annotations: {summary: 'Pool bad reports damage; run "pmfs info --check"'}
      - alertname: PmfsNeedsAttention
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, uuid: "2", kind: repairs}
            exp_annotations: {summary: 'Pool 2 reports repairs; run "pmfs info --check"'}
      - alertname: PmfsPoolNearlyFull
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, uuid: "1"}
            exp_annotations: {summary: Pool 1 has 9% available}
      - alertname: PmfsQuotaNearlyReached
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, uuid: "1", path: /large}
            exp_annotations: {summary: /large in pool 1 is at 91% of its quota}
          - exp_labels: {severity: warning, uuid: "1", inode: "7"}
            exp_annotations: {summary: 7 in pool 1 is at 95% of its quota}
      - alertname: PmfsScrubOverdue
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, uuid: "1"}
            exp_annotations: {summary: Pool 1 has not been scrubbed for 15 days}
      - alertname: PmfsServerKeepsRestarting
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, uuid: "1"}
            exp_annotations: {summary: The server of pool 1 keeps restarting; see syslog}
      - alertname: PmfsMetricsStale
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, file: /run/pmfs-dead.prom}
            exp_annotations: {summary: "/run/pmfs-dead.prom is no longer written; is the pool mounted?"}
