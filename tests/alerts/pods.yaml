rule_files: [../../charts/headroom/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: stuck pods page though their reason changes, and clear
    interval: 1m
    input_series:
      - series: karpenter_scheduler_unschedulable_pods_count{owner="operator", reason="capacity"}
        values: 5x5 0x14
      - series: karpenter_scheduler_unschedulable_pods_count{owner="operator", reason="cloud_error"}
        values: 0x5 5x9 0x4
    alert_rule_test:
      - {eval_time: 9m, alertname: HeadroomPodsStuck, exp_alerts: []}
      - eval_time: 11m
        alertname: HeadroomPodsStuck
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node is coming for 5 pod(s), for a reason that only the operator can fix.
              runbook: docs/runbook.md#headroompodsstuck
      - {eval_time: 18m, alertname: HeadroomPodsStuck, exp_alerts: []}

  - name: an observer pages too
    interval: 1m
    input_series:
      - series: karpenter_observer_unschedulable_pods_count{owner="operator", reason="not_provisioned"}
        values: 2x15
    alert_rule_test:
      - eval_time: 11m
        alertname: HeadroomPodsStuck
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node is coming for 2 pod(s), for a reason that only the operator can fix.
              runbook: docs/runbook.md#headroompodsstuck

  - name: workloads' faults, limits and Karpenter's own total do not page here
    interval: 1m
    input_series:
      - series: karpenter_scheduler_unschedulable_pods_count{owner="workload", reason="too_large"}
        values: 9x30
      - series: karpenter_scheduler_unschedulable_pods_count{owner="operator", reason="limit"}
        values: 3x30
      - series: karpenter_observer_unschedulable_pods_count{owner="workload", reason="incompatible"}
        values: 9x30
      - series: karpenter_scheduler_unschedulable_pods_count{controller="provisioner"}
        values: 12x30
    alert_rule_test:
      - {eval_time: 30m, alertname: HeadroomPodsStuck, exp_alerts: []}
