# Alert rules for Prometheus. They expect /metrics to be scraped by a job named "tocsin".
# Every process gives the same values, so each rule takes the maximum over the instances that are scraped.
groups:
  - name: tocsin
    rules:
      - alert: TocsinUnreachable
        expr: absent(up{job="tocsin"} == 1)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No Tocsin process answers, or none can read its store
      - alert: TocsinProblem
        expr: max without (instance) (tocsin_problems) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Work is not being done ({{ $labels.code }}): see `tocsin status`"
      - alert: TocsinWarning
        # Left out: what has a rule of its own below, what passes by itself, and what somebody chose.
        expr: max without (instance) (tocsin_warnings{code!~"job_failing|backlog_old|job_retrying|job_overridden|.+_paused"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Tocsin has a warning ({{ $labels.code }}): see `tocsin status`"
      - alert: TocsinJobFailing
        expr: max without (instance) (tocsin_job_failing) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The job {{ $labels.name }} has failed, with no success since"
      - alert: TocsinQueueBehind
        expr: max without (instance) (tocsin_queue_backlog_age_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The queue {{ $labels.queue }} is over 15 minutes behind"
      - alert: TocsinLeftPaused
        expr: max without (instance) (tocsin_warnings{code=~".+_paused"}) > 0
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: "A pause ({{ $labels.code }}) has lasted for four hours"
