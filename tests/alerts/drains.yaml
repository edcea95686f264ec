rule_files: [../../charts/headroom/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a drain that stays blocked warns, and a slow one does not
    interval: 1m
    input_series:
      - series: karpenter_nodes_drain_blocked{nodepool="x86", reason="pdb"}
        values: 2x40 0x5
      - series: karpenter_nodes_drain_blocked{nodepool="x86", reason="volumes"}
        values: 1x10 0x35
    alert_rule_test:
      - {eval_time: 9m, alertname: HeadroomDrainBlocked, exp_alerts: []}
      - eval_time: 31m
        alertname: HeadroomDrainBlocked
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: x86, reason: pdb}
            exp_annotations:
              summary: 2 node(s) of nodepool x86 cannot finish draining (pdb).
              runbook: docs/runbook.md#headroomdrainblocked
      - {eval_time: 45m, alertname: HeadroomDrainBlocked, exp_alerts: []}

  - name: a budget that keeps a drain from starting is named, until it lets go
    interval: 1m
    input_series:
      - series: karpenter_pdb_blocked_nodes{namespace="shop", pdb="db", stage="disruption"}
        values: 3x70 stale
    alert_rule_test:
      - {eval_time: 59m, alertname: HeadroomBudgetHoldsNodes, exp_alerts: []}
      - eval_time: 61m
        alertname: HeadroomBudgetHoldsNodes
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pdb: db, stage: disruption}
            exp_annotations:
              summary: PodDisruptionBudget shop/db holds up the disruption of 3 node(s).
              runbook: docs/runbook.md#headroombudgetholdsnodes
      - {eval_time: 72m, alertname: HeadroomBudgetHoldsNodes, exp_alerts: []}

  - name: the namespace is the budget's, not the controller's
    interval: 1m
    input_series:
      - series: karpenter_pdb_blocked_nodes{namespace="kube-system", exported_namespace="shop", pdb="db", stage="drain"}
        values: 1x70
    alert_rule_test:
      - eval_time: 61m
        alertname: HeadroomBudgetHoldsNodes
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pdb: db, stage: drain}
            exp_annotations:
              summary: PodDisruptionBudget shop/db holds up the drain of 1 node(s).
              runbook: docs/runbook.md#headroombudgetholdsnodes
