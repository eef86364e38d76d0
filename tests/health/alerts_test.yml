rule_files: [../../examples/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: one process of two going away is no alert, and both is
    interval: 1m
    input_series:
      - { series: 'up{job="tocsin", instance="a"}', values: 1 0x20 }
      - { series: 'up{job="tocsin", instance="b"}', values: 1x9 0x10 }
    alert_rule_test:
      - { eval_time: 12m, alertname: TocsinUnreachable }
      - eval_time: 13m
        alertname: TocsinUnreachable
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No Tocsin process answers, or none can read its store" }

  - name: a restart is no alert, and a lasting problem is one however many processes report it
    interval: 1m
    input_series:
      - { series: 'tocsin_problems{code="no_instance", instance="a"}', values: 0 1 1 0x10 }
      - { series: 'tocsin_problems{code="no_worker", instance="a"}', values: 0 1x5 0x5 }
      - { series: 'tocsin_problems{code="no_worker", instance="b"}', values: 0 1x5 0x5 }
    alert_rule_test:
      - { eval_time: 2m, alertname: TocsinProblem }
      - eval_time: 4m
        alertname: TocsinProblem
        exp_alerts:
          - exp_labels: { severity: critical, code: no_worker }
            exp_annotations: { summary: "Work is not being done (no_worker): see `tocsin status`" }
      - { eval_time: 7m, alertname: TocsinProblem }

  - name: each warning has one rule, and a retry has none
    interval: 1m
    input_series:
      - { series: 'tocsin_warnings{code="job_skipping"}', values: 1x250 }
      - { series: 'tocsin_warnings{code="job_retrying"}', values: 1x250 }
      - { series: 'tocsin_warnings{code="job_failing"}', values: 1x250 }
      - { series: 'tocsin_warnings{code="all_paused"}', values: 1x250 }
      - { series: 'tocsin_job_failing{name="backup"}', values: 1x250 }
      - { series: 'tocsin_job_failing{name="sync"}', values: 1x5 0x245 }
    alert_rule_test:
      - eval_time: 15m
        alertname: TocsinWarning
        exp_alerts:
          - exp_labels: { severity: warning, code: job_skipping }
            exp_annotations: { summary: "Tocsin has a warning (job_skipping): see `tocsin status`" }
      - eval_time: 15m
        alertname: TocsinJobFailing
        exp_alerts:
          - exp_labels: { severity: warning, name: backup }
            exp_annotations: { summary: "The job backup has failed, with no success since" }
      - { eval_time: 3h, alertname: TocsinLeftPaused }
      - eval_time: 4h
        alertname: TocsinLeftPaused
        exp_alerts:
          - exp_labels: { severity: warning, code: all_paused }
            exp_annotations: { summary: A pause (all_paused) has lasted for four hours }

  - name: a short backlog is no alert
    interval: 1m
    input_series:
      - { series: 'tocsin_queue_backlog_age_seconds{queue="mail"}', values: 0+60x10 0x20 }
      - { series: 'tocsin_queue_backlog_age_seconds{queue="ocr"}', values: 0+60x30 }
    alert_rule_test:
      - { eval_time: 20m, alertname: TocsinQueueBehind }
      - eval_time: 21m
        alertname: TocsinQueueBehind
        exp_alerts:
          - exp_labels: { severity: warning, queue: ocr }
            exp_annotations: { summary: The queue ocr is over 15 minutes behind }
