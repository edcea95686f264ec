rule_files: [../../charts/headroom/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: 'karpenter_nodepools_roll_halted{nodepool="x86"}'
        values: 0x5 1x10
    alert_rule_test:
      - { eval_time: 5m, alertname: HeadroomRollHalted, exp_alerts: [] }
      - eval_time: 8m
        alertname: HeadroomRollHalted
        exp_alerts:
          - exp_labels: { severity: warning, nodepool: x86 }
            exp_annotations:
              summary: The roll of nodepool x86 has halted.
              runbook: docs/runbook.md#headroomrollhalted

  - interval: 1m
    input_series:
      - series: 'karpenter_nodepools_roll_stalled{nodepool="x86"}'
        values: 1x30 0x5 1x90
    alert_rule_test:
      - { eval_time: 80m, alertname: HeadroomRollStalled, exp_alerts: [] }
      - eval_time: 110m
        alertname: HeadroomRollStalled
        exp_alerts:
          - exp_labels: { severity: warning, nodepool: x86 }
            exp_annotations:
              summary: No drifted node of nodepool x86 has gone for two hours.
              runbook: docs/runbook.md#headroomrollstalled

  - interval: 1m
    input_series:
      - series: 'karpenter_nodepools_paused_seconds{nodepool="x86"}'
        values: 85800+60x100
    alert_rule_test:
      - { eval_time: 9m, alertname: HeadroomPausedTooLong, exp_alerts: [] }
      - eval_time: 70m
        alertname: HeadroomPausedTooLong
        exp_alerts:
          - exp_labels: { severity: warning, nodepool: x86 }
            exp_annotations:
              summary: Nodepool x86 has been paused for 1d 1h 0m 0s.
              runbook: docs/runbook.md#headroompausedtoolong

  - interval: 1m
    input_series:
      - series: 'karpenter_pods_evicted_total{nodepool="x86", cause="underutilized"}'
        values: 0+5x300
    alert_rule_test:
      - { eval_time: 3h, alertname: HeadroomManyEvictions, exp_alerts: [] }
      - eval_time: 5h
        alertname: HeadroomManyEvictions
        exp_alerts:
          - exp_labels: { severity: warning, nodepool: x86, cause: underutilized }
            exp_annotations:
              summary: Nodepool x86 keeps evicting pods (underutilized), 300 in the last hour.
              runbook: docs/runbook.md#headroommanyevictions
