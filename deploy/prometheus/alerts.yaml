groups:
  - name: hotpool
    rules:
      - alert: HotpoolDown
        expr: absent(hotpool_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            No gateway can be scraped. They are down, the metrics key has ended, or the database has been down for
            longer than auth.grace.
      - alert: HotpoolHasNoLeader
        expr: max(hotpool_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No gateway runs the scheduler and the batches. Is the database up?"
      - alert: HotpoolDatabaseDown
        expr: min(hotpool_database_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A gateway cannot write to the database. Known callers are served for auth.grace."
      - alert: HotpoolRedisDown
        expr: min(hotpool_redis_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Redis does not answer, so each gateway applies the limits by itself."
      - alert: HotpoolDiskFull
        expr: min(hotpool_disk_ok) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The data folder is full, so batches wait, and with SQLite nothing is stored."
      - alert: HotpoolSettingsRefused
        expr: min(hotpool_settings_ok) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A reload failed, so the gateway runs on its earlier settings. `hotpool admin gateways` says why."
      - alert: HotpoolClusterUnreachable
        expr: max by (cluster) (hotpool_cluster_reachable) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} is unreachable, so no job can start there."
      - alert: HotpoolModelIsStuck
        expr: sum by (model) (hotpool_requests_waiting) > 0 and max by (model) (hotpool_replicas_ready) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Requests have waited for {{ $labels.model }} for half an hour."
      - alert: HotpoolRequestsFail
        expr: >-
          sum by (model) (rate(hotpool_requests_total{status=~"500|502|504"}[5m]))
          / sum by (model) (rate(hotpool_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests for {{ $labels.model }} fail."
      - alert: HotpoolLosesUsage
        expr: sum(increase(hotpool_usage_dropped_total[10m])) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "Usage records are being dropped."
      - alert: HotpoolJobsOnlyQueue
        expr: >-
          max by (cluster) (hotpool_jobs{state="queued"}) > 0
          and max by (cluster) (hotpool_jobs{state="running"}) == 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Jobs have queued on {{ $labels.cluster }} for two hours, and none runs. `hotpool admin jobs` says why."
      - alert: HotpoolGpusAreIdle
        expr: max by (cluster) (hotpool_gpus{state="idle"}) > max by (cluster) (hotpool_gpus{state="used"})
        for: 12h
        labels: {severity: info}
        annotations:
          summary: "Most GPUs on {{ $labels.cluster }} have been idle for 12 hours. Try `hotpool admin proposals`."
      - alert: HotpoolSleeperDoesNotWake
        expr: >-
          sum by (model) (hotpool_requests_waiting) > 0 and max by (model) (hotpool_replicas_ready) == 0
          and max by (model) (hotpool_replicas_asleep) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests have waited for {{ $labels.model }} for five minutes, while it sleeps. Is its pool too small?"
      - alert: HotpoolAnswersKeepMoving
        expr: >-
          sum by (model) (rate(hotpool_request_moves_total[15m]))
          / sum by (model) (rate(hotpool_requests_total[15m])) > 0.05
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the answers of {{ $labels.model }} go on from another replica. Its replicas keep dying."
