rule_files: [../../charts/headroom/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a blocked pool pages once for two replicas, and clears
    interval: 1m
    input_series:
      - series: karpenter_nodepools_limits_exceeded{nodepool="x86", pod="a"}
        values: 1x5 0x5
      - series: karpenter_nodepools_blocked_pods{nodepool="x86", reason="limit", pod="a"}
        values: 3x5 0x5
      - series: karpenter_nodepools_blocked_pods{nodepool="x86", reason="limit", pod="b"}
        values: 3x5 0x5
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadroomNodePoolBlocked, exp_alerts: []}
      - eval_time: 2m
        alertname: HeadroomNodePoolBlocked
        exp_alerts:
          - exp_labels: {severity: critical, nodepool: x86}
            exp_annotations:
              summary: A limit keeps 3 pod(s) from getting a node in nodepool x86.
              runbook: docs/runbook.md#headroomnodepoolblocked
      - {eval_time: 7m, alertname: HeadroomNodePoolBlocked, exp_alerts: []}

  - name: a lowered limit that blocks nobody, and a shortage, are no blocked pool
    interval: 1m
    input_series:
      - series: karpenter_nodepools_limits_exceeded{nodepool="lowered"}
        values: 1x10
      - series: karpenter_nodepools_blocked_pods{nodepool="lowered", reason="limit"}
        values: 0x10
      - series: karpenter_nodepools_limits_exceeded{nodepool="short"}
        values: 0x10
      - series: karpenter_nodepools_blocked_pods{nodepool="short", reason="capacity"}
        values: 4x10
    alert_rule_test:
      - {eval_time: 10m, alertname: HeadroomNodePoolBlocked, exp_alerts: []}

  - name: a CapacityLimit names the resource that blocks
    interval: 1m
    input_series:
      - series: karpenter_capacitylimits_blocked_pods{name="spot", resource_type="nodes"}
        values: 2x5 0x5
      - series: karpenter_capacitylimits_blocked_pods{name="spot", resource_type="cpu"}
        values: 0x11
    alert_rule_test:
      - eval_time: 2m
        alertname: HeadroomCapacityLimitBlocked
        exp_alerts:
          - exp_labels: {severity: warning, name: spot, resource_type: nodes}
            exp_annotations:
              summary: The nodes limit of CapacityLimit spot blocks 2 pod(s).
              runbook: docs/runbook.md#headroomcapacitylimitblocked
      - {eval_time: 7m, alertname: HeadroomCapacityLimitBlocked, exp_alerts: []}

  - name: a pool with no room warns until it blocks
    interval: 1m
    input_series:
      - series: karpenter_nodepools_workloads_at_risk{nodepool="x86"}
        values: 2x30
      - series: karpenter_nodepools_workloads_at_risk{nodepool="roomy"}
        values: 0x30
      - series: karpenter_nodepools_blocked_pods{nodepool="x86", reason="limit"}
        values: 0x20 1x9
    alert_rule_test:
      - {eval_time: 10m, alertname: HeadroomNodePoolNoRoomToGrow, exp_alerts: []}
      - eval_time: 16m
        alertname: HeadroomNodePoolNoRoomToGrow
        exp_alerts:
          - exp_labels: {severity: warning, nodepool: x86}
            exp_annotations:
              summary: A limit would block the next replica of 2 workload(s) in nodepool x86.
              runbook: docs/runbook.md#headroomnodepoolnoroomtogrow
      - {eval_time: 25m, alertname: HeadroomNodePoolNoRoomToGrow, exp_alerts: []}

  - name: a CapacityLimit with no room warns until it blocks
    interval: 1m
    input_series:
      - series: karpenter_capacitylimits_workloads_at_risk{name="spot"}
        values: 1x30
      - series: karpenter_capacitylimits_workloads_at_risk{name="roomy"}
        values: 0x30
      - series: karpenter_capacitylimits_blocked_pods{name="spot", resource_type="nodes"}
        values: 0x20 1x9
    alert_rule_test:
      - {eval_time: 10m, alertname: HeadroomCapacityLimitNoRoomToGrow, exp_alerts: []}
      - eval_time: 16m
        alertname: HeadroomCapacityLimitNoRoomToGrow
        exp_alerts:
          - exp_labels: {severity: warning, name: spot}
            exp_annotations:
              summary: CapacityLimit spot would block the next replica of 1 workload(s).
              runbook: docs/runbook.md#headroomcapacitylimitnoroomtogrow
      - {eval_time: 25m, alertname: HeadroomCapacityLimitNoRoomToGrow, exp_alerts: []}
