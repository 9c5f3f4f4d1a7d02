# Every worker reports the whole cluster, so these take the maximum and never the sum.
groups:
  - name: dumpline
    rules:
      - alert: DumplineNoWorkers
        expr: absent(dumpline_broker_up) or max(dumpline_workers) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No Dumpline worker is running, so pushed steps are not being checked.

      - alert: DumplineBrokerUnreachable
        expr: dumpline_broker_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The worker at {{ $labels.instance }} cannot reach Redis.

      - alert: DumplineStoreUnavailable
        expr: max(increase(dumpline_attempts_total{outcome="postponed"}[2m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Jobs keep being postponed. The workers' logs say whether the store is down or full.

      - alert: DumplineFallingBehind
        expr: max(dumpline_lag_seconds) > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A job has been open for {{ $value | humanizeDuration }}. Add workers.

      - alert: DumplineJobsKeepDying
        expr: max(increase(dumpline_attempts_total{outcome="lost"}[15m])) > 5
        labels:
          severity: warning
        annotations:
          summary: Worker processes keep dying or hanging in the middle of jobs. Check their memory limit and logs.

      - alert: DumplineDeadLetters
        expr: max(dumpline_dead_letters) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} jobs were given up. `dumpline status` gives the causes, and `dumpline retry` requeues them."

      - alert: DumplineStrandedRuns
        expr: max(dumpline_stranded_runs) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} runs have lost jobs that workers cannot requeue. The `stranded` lines in their logs say why."

      - alert: DumplineSweepsFailing
        expr: max(dumpline_sweep_age_seconds) > 1200
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No worker has been able to search the store for lost jobs, so a run could be stranded unseen.

      - alert: DumplineWebhookFailing
        expr: max(dumpline_untold_faults) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} faults wait for the webhook. The workers' logs say how it answers."
