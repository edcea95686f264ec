rule_files: [../../charts/headroom/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a brake on repair that stays on warns once for two replicas, and a brief one does not
    interval: 1m
    input_series:
      - series: karpenter_nodepools_repair_blocked_nodes{nodepool="gpu", pod="a"}
        values: 0x4 3x14 0x10
      - series: karpenter_nodepools_repair_blocked_nodes{nodepool="gpu", pod="b"}
        values: 0x4 3x14 0x10
      - series: karpenter_nodepools_repair_blocked_nodes{nodepool="x86", pod="a"}
        values: 0x8 2x3 0x17
    alert_rule_test:
      - {eval_time: 8m, alertname: HeadroomRepairBlocked, exp_alerts: []}
      - eval_time: 12m
        alertname: HeadroomRepairBlocked
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: gpu}
            exp_annotations:
              summary: Too much of nodepool gpu is unhealthy, so 3 node(s) are not repaired.
              runbook: docs/runbook.md#headroomrepairblocked
      - {eval_time: 21m, alertname: HeadroomRepairBlocked, exp_alerts: []}

  - name: a pool that keeps losing unhealthy nodes warns, and a rare repair or a roll does not
    interval: 20m
    input_series:
      - series: karpenter_nodeclaims_disrupted_total{nodepool="gpu", reason="unhealthy"}
        values: 1+1x12 13x12
      - series: karpenter_nodeclaims_disrupted_total{nodepool="x86", reason="unhealthy"}
        values: 1x6 2x18
      - series: karpenter_nodeclaims_disrupted_total{nodepool="x86", reason="drifted"}
        values: 1+10x24
    alert_rule_test:
      - {eval_time: 1h, alertname: HeadroomManyRepairs, exp_alerts: []}
      - eval_time: 4h
        alertname: HeadroomManyRepairs
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: gpu}
            exp_annotations:
              summary: Nodepool gpu has given up 9 unhealthy nodes in three hours.
              runbook: docs/runbook.md#headroommanyrepairs
      - {eval_time: 7h, alertname: HeadroomManyRepairs, exp_alerts: []}

  - name: status checks that stay refused warn, and a few failures or those of other calls do not
    interval: 1m
    input_series:
      - series: karpenter_cloudprovider_errors_total{method="GetHealth", error="UnauthorizedOperation"}
        values: 1+1x40 41x20
      - series: karpenter_cloudprovider_duration_seconds_count{method="GetHealth"}
        values: 1+1x60
      - series: karpenter_cloudprovider_errors_total{method="GetZonalShifts", error="ThrottlingException"}
        values: 1x9 2x9 3x9 4x9 5x20
      - series: karpenter_cloudprovider_duration_seconds_count{method="GetZonalShifts"}
        values: 2+2x60
      - series: karpenter_cloudprovider_errors_total{method="Create", error="InsufficientInstanceCapacity"}
        values: 1+1x60
      - series: karpenter_cloudprovider_duration_seconds_count{method="Create"}
        values: 1+1x60
    alert_rule_test:
      - {eval_time: 25m, alertname: HeadroomHealthChecksFailing, exp_alerts: []}
      - eval_time: 35m
        alertname: HeadroomHealthChecksFailing
        exp_alerts:
          - exp_labels: {severity: warning, method: GetHealth}
            exp_annotations:
              summary: Most GetHealth calls to the cloud fail, so headroom may miss an impaired instance or zone.
              runbook: docs/runbook.md#headroomhealthchecksfailing
      - {eval_time: 55m, alertname: HeadroomHealthChecksFailing, exp_alerts: []}
