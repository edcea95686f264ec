# Prometheus rules for headroom, active or observing. "critical" means that pods wait and only the operator can help.
# Gauges are combined with max, since two replicas may both be scraped as leader during a handover.
groups:
  - name: headroom
    rules:
      - alert: HeadroomNodePoolBlocked
        # Not the LimitsExceeded condition, which also holds for a lowered limit that blocks nobody.
        expr: max by (nodepool) (karpenter_nodepools_blocked_pods{reason="limit"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A limit keeps {{ $value }} pod(s) from getting a node in nodepool {{ $labels.nodepool }}.
          runbook: docs/runbook.md#headroomnodepoolblocked

      - alert: HeadroomCapacityLimitBlocked
        # The pools that it blocks page already. This names the limit.
        expr: max by (name, resource_type) (karpenter_capacitylimits_blocked_pods) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.resource_type }} limit of CapacityLimit {{ $labels.name }} blocks {{ $value }} pod(s).
          runbook: docs/runbook.md#headroomcapacitylimitblocked

      - alert: HeadroomNodePoolNoRoomToGrow
        expr: |
          max by (nodepool) (karpenter_nodepools_workloads_at_risk) > 0
          unless max by (nodepool) (karpenter_nodepools_blocked_pods{reason="limit"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A limit would block the next replica of {{ $value }} workload(s) in nodepool {{ $labels.nodepool }}.
          runbook: docs/runbook.md#headroomnodepoolnoroomtogrow

      - alert: HeadroomCapacityLimitNoRoomToGrow
        expr: |
          max by (name) (karpenter_capacitylimits_workloads_at_risk) > 0
          unless max by (name) (karpenter_capacitylimits_blocked_pods) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: CapacityLimit {{ $labels.name }} would block the next replica of {{ $value }} workload(s).
          runbook: docs/runbook.md#headroomcapacitylimitnoroomtogrow

      - alert: HeadroomPodsStuck
        # Not split by reason, so that pods which swing from one to another do not reset the clock.
        expr: |
          sum(max by (reason) (
            karpenter_scheduler_unschedulable_pods_count{owner="operator", reason!="limit"}
            or karpenter_observer_unschedulable_pods_count{owner="operator", reason!="limit"}
          )) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No node is coming for {{ $value }} pod(s), for a reason that only the operator can fix.
          runbook: docs/runbook.md#headroompodsstuck

      - alert: HeadroomDrainBlocked
        expr: max by (nodepool, reason) (karpenter_nodes_drain_blocked) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} node(s) of nodepool {{ $labels.nodepool }} cannot finish draining ({{ $labels.reason }})."
          runbook: docs/runbook.md#headroomdrainblocked

      - alert: HeadroomBudgetHoldsNodes
        # Prometheus renames the budget's namespace to exported_namespace when the target has a namespace of its own.
        expr: |
          max by (namespace, pdb, stage) (
            label_replace(karpenter_pdb_blocked_nodes, "namespace", "$1", "exported_namespace", "(.+)")
          ) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: PodDisruptionBudget {{ $labels.namespace }}/{{ $labels.pdb }} holds up the {{ $labels.stage }} of {{ $value }} node(s).
          runbook: docs/runbook.md#headroombudgetholdsnodes

      - alert: HeadroomRollHalted
        expr: max by (nodepool) (karpenter_nodepools_roll_halted) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The roll of nodepool {{ $labels.nodepool }} has halted.
          runbook: docs/runbook.md#headroomrollhalted

      - alert: HeadroomRollStalled
        # The gauge is 0 outside a window, so a roll has an hour to get going when one opens.
        expr: max by (nodepool) (karpenter_nodepools_roll_stalled) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: No drifted node of nodepool {{ $labels.nodepool }} has gone for two hours.
          runbook: docs/runbook.md#headroomrollstalled

      - alert: HeadroomPausedTooLong
        expr: max by (nodepool) (karpenter_nodepools_paused_seconds) > 86400
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Nodepool {{ $labels.nodepool }} has been paused for {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#headroompausedtoolong

      - alert: HeadroomManyEvictions
        # A roll or a scale-down evicts many pods too, but not for hours on end.
        expr: sum by (nodepool, cause) (increase(karpenter_pods_evicted_total[1h])) > 200
        for: 3h
        labels:
          severity: warning
        annotations:
          summary: Nodepool {{ $labels.nodepool }} keeps evicting pods ({{ $labels.cause }}), {{ $value | printf "%.0f" }} in the last hour.
          runbook: docs/runbook.md#headroommanyevictions

      - alert: HeadroomRepairBlocked
        expr: max by (nodepool) (karpenter_nodepools_repair_blocked_nodes) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Too much of nodepool {{ $labels.nodepool }} is unhealthy, so {{ $value }} node(s) are not repaired.
          runbook: docs/runbook.md#headroomrepairblocked

      - alert: HeadroomManyRepairs
        # The brake counts nodes that are unhealthy at once, so it misses new nodes that fall ill one after another.
        expr: sum by (nodepool) (increase(karpenter_nodeclaims_disrupted_total{reason="unhealthy"}[3h])) > 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Nodepool {{ $labels.nodepool }} has given up {{ $value | printf "%.0f" }} unhealthy nodes in three hours.
          runbook: docs/runbook.md#headroommanyrepairs

      - alert: HeadroomHealthChecksFailing
        expr: |
          sum by (method) (rate(karpenter_cloudprovider_errors_total{method=~"GetHealth|GetZonalShifts"}[15m]))
          / sum by (method) (rate(karpenter_cloudprovider_duration_seconds_count[15m])) > 0.5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Most {{ $labels.method }} calls to the cloud fail, so headroom may miss an impaired instance or zone.
          runbook: docs/runbook.md#headroomhealthchecksfailing

      - alert: HeadroomDown
        # Only a leader exports these, so this holds for any job name, and while only standbys run.
        expr: absent(karpenter_scheduler_last_pass_timestamp_seconds or karpenter_observer_last_pass_timestamp_seconds)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus sees no headroom leader.
          runbook: docs/runbook.md#headroomdown

      - alert: HeadroomStalled
        expr: |
          time() - max(karpenter_scheduler_last_pass_timestamp_seconds or karpenter_observer_last_pass_timestamp_seconds)
          > 120
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: The headroom leader has completed no pass for {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#headroomstalled
