# promtool test rules grafana/alerts.test.yaml
# Each case has functions that must alert and others that must not: an extra alert fails it.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: attempts
    interval: 1m
    input_series:
      - {series: 'feedback_call_attempts_count{job="app", feedback_function_name="bad"}', values: 0+10x20}
      - {series: 'feedback_call_attempts_sum{job="app", feedback_function_name="bad"}', values: 0+20x20}
      - {series: 'feedback_call_attempts_count{job="app", feedback_function_name="fine"}', values: 0+10x20}
      - {series: 'feedback_call_attempts_sum{job="app", feedback_function_name="fine"}', values: 0+14x20}
      - {series: 'feedback_call_attempts_count{job="app", feedback_function_name="rare"}', values: 0+1x20}
      - {series: 'feedback_call_attempts_sum{job="app", feedback_function_name="rare"}', values: 0+3x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: FeedbackAttemptsHigh
        exp_alerts:
          - exp_labels: {severity: warning, job: app, feedback_function_name: bad}
            exp_annotations:
              summary: bad takes 2.0 attempts a call
              runbook: docs/runbook.md#feedbackattemptshigh
              dashboard: /d/feedback-middleware?var-job=app&var-function=bad

  - name: first-try pass rate
    interval: 1m
    input_series:
      - {series: 'feedback_call_attempts_count{job="app", feedback_function_name="bad"}', values: 0+10x90}
      - {series: 'feedback_call_attempts_bucket{job="app", feedback_function_name="bad", feedback_outcome="passed", le="1.0"}', values: 0+9x60 544+4x29}
      # After a restart no call has passed, so its series is gone.
      - {series: 'feedback_call_attempts_count{job="app", feedback_function_name="dead"}', values: 0+10x90}
      - {series: 'feedback_call_attempts_bucket{job="app", feedback_function_name="dead", feedback_outcome="passed", le="1"}', values: 0+9x60 stale}
      - {series: 'feedback_call_attempts_count{job="app", feedback_function_name="always_low"}', values: 0+10x90}
      - {series: 'feedback_call_attempts_bucket{job="app", feedback_function_name="always_low", feedback_outcome="passed", le="1"}', values: 0+4x90}
      - {series: 'feedback_call_attempts_count{job="app", feedback_function_name="rare"}', values: 0+1x90}
      - {series: 'feedback_call_attempts_bucket{job="app", feedback_function_name="rare", feedback_outcome="passed", le="1"}', values: 0+1x60 60+0x29}
    promql_expr_test:
      - {eval_time: 60m, expr: 'ALERTS{alertname="FeedbackFirstTryPassRateFalling"}', exp_samples: []}
      - eval_time: 85m
        expr: count by (feedback_function_name) (ALERTS{alertname="FeedbackFirstTryPassRateFalling", alertstate="firing"})
        exp_samples:
          - {labels: '{feedback_function_name="bad"}', value: 1}
          - {labels: '{feedback_function_name="dead"}', value: 1}

  - name: rejections
    interval: 1m
    input_series:
      - {series: 'feedback_call_attempts_count{job="app", feedback_function_name="ask"}', values: 0+10x90}
      - {series: 'feedback_verdicts_total{job="app", feedback_function_name="ask", feedback_validator_name="surging", feedback_verdict="retry"}', values: 0+1x60 66+6x29}
      - {series: 'feedback_verdicts_total{job="app", feedback_function_name="ask", feedback_validator_name="new", feedback_verdict="retry"}', values: _x72 0+6x18}
      - {series: 'feedback_verdicts_total{job="app", feedback_function_name="ask", feedback_validator_name="steady", feedback_verdict="retry"}', values: 0+6x90}
      - {series: 'feedback_call_attempts_count{job="app", feedback_function_name="rare"}', values: 0+1x90}
      - {series: 'feedback_verdicts_total{job="app", feedback_function_name="rare", feedback_validator_name="rare", feedback_verdict="retry"}', values: 0+0x60 2+2x29}
    promql_expr_test:
      - {eval_time: 60m, expr: 'ALERTS{alertname="FeedbackValidatorRejectionsSurging"}', exp_samples: []}
      - eval_time: 85m
        expr: count by (feedback_validator_name) (ALERTS{alertname="FeedbackValidatorRejectionsSurging", alertstate="firing"})
        exp_samples:
          - {labels: '{feedback_validator_name="surging"}', value: 1}
          - {labels: '{feedback_validator_name="new"}', value: 1}

  - name: a first exhausted call, crash and expiry each alert, and then clear
    interval: 1m
    input_series:
      - {series: 'feedback_calls_total{job="app", feedback_outcome="exhausted"}', values: 0+0x10 1+0x50}
      - {series: 'feedback_calls_total{job="app", feedback_outcome="passed"}', values: 0+9x60}
      - {series: 'feedback_verdicts_total{job="app", feedback_verdict="error"}', values: 0+0x10 1+0x50}
      - {series: 'feedback_verdicts_total{job="app", feedback_verdict="retry"}', values: 0+9x60}
      - {series: 'feedback_approvals_total{job="app", feedback_decision="expired"}', values: 0+0x10 1+0x50}
      - {series: 'feedback_approvals_total{job="app", feedback_decision="rejected"}', values: 0+9x60}
    promql_expr_test:
      - {eval_time: 10m, expr: ALERTS, exp_samples: []}
      - eval_time: 12m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="FeedbackRetriesExhausted"}', value: 1}
          - {labels: '{alertname="FeedbackValidatorCrashing"}', value: 1}
          - {labels: '{alertname="FeedbackApprovalsExpiring"}', value: 1}
      - {eval_time: 50m, expr: ALERTS, exp_samples: []}
