rule_files: [../../charts/headroom/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a leader that vanishes pages
    interval: 1m
    input_series:
      - series: karpenter_scheduler_last_pass_timestamp_seconds{pod="a"}
        values: 0+60x5 stale
    alert_rule_test:
      - {eval_time: 5m, alertname: HeadroomDown, exp_alerts: []}
      - {eval_time: 10m, alertname: HeadroomDown, exp_alerts: []}
      - eval_time: 12m
        alertname: HeadroomDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus sees no headroom leader.
              runbook: docs/runbook.md#headroomdown
      - {eval_time: 12m, alertname: HeadroomStalled, exp_alerts: []}

  - name: a handover is quiet
    interval: 1m
    input_series:
      - series: karpenter_scheduler_last_pass_timestamp_seconds{pod="a"}
        values: 0+60x5 stale
      - series: karpenter_scheduler_last_pass_timestamp_seconds{pod="b"}
        values: _x7 420+60x15
    alert_rule_test:
      - {eval_time: 12m, alertname: HeadroomDown, exp_alerts: []}
      - {eval_time: 12m, alertname: HeadroomStalled, exp_alerts: []}

  - name: a healthy observer is quiet
    interval: 1m
    input_series:
      - series: karpenter_observer_last_pass_timestamp_seconds{pod="a"}
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 15m, alertname: HeadroomDown, exp_alerts: []}
      - {eval_time: 15m, alertname: HeadroomStalled, exp_alerts: []}

  - name: a leader that completes no pass pages
    interval: 1m
    input_series:
      - series: karpenter_scheduler_last_pass_timestamp_seconds{pod="a"}
        values: 0+60x5 300x15
    alert_rule_test:
      - {eval_time: 9m, alertname: HeadroomStalled, exp_alerts: []}
      - eval_time: 12m
        alertname: HeadroomStalled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The headroom leader has completed no pass for 7m 0s.
              runbook: docs/runbook.md#headroomstalled
      - {eval_time: 12m, alertname: HeadroomDown, exp_alerts: []}

  - name: so does an observer
    interval: 1m
    input_series:
      - series: karpenter_observer_last_pass_timestamp_seconds{pod="a"}
        values: 0+60x5 300x15
    alert_rule_test:
      - eval_time: 12m
        alertname: HeadroomStalled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The headroom leader has completed no pass for 7m 0s.
              runbook: docs/runbook.md#headroomstalled
