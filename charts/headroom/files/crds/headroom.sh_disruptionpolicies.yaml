---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: disruptionpolicies.headroom.sh
spec:
  group: headroom.sh
  names:
    categories:
    - karpenter
    kind: DisruptionPolicy
    plural: disruptionpolicies
    singular: disruptionpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodePools
      name: Pools
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      type: string
    - jsonPath: .spec.pausedUntil
      name: Until
      type: string
    - jsonPath: .spec.surge
      name: Surge
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A DisruptionPolicy says when and how carefully nodes may be given back. Where several select a pool, each must allow a step.
        properties:
          spec:
            description: The pools, and the care that their nodes get.
            properties:
              expiry:
                description: Replaces nodes within the budgets before expireAfter ends them.
                properties:
                  lead:
                    description: The time before expireAfter over which replacements are spread. At most half of a node's life is used.
                    pattern: ^([0-9]+[smh])+$
                    type: string
                required:
                - lead
                type: object
              jobs:
                description: With Finish, no Job's pod is evicted for savings. The default is Evict.
                enum:
                - Evict
                - Finish
                type: string
              nodePoolSelector:
                description: The NodePools that it holds for; without a selector, all. Each has its name as the label karpenter.sh/nodepool.
                properties:
                  matchExpressions:
                    description: Conditions on a pool's labels, all of which must hold.
                    items:
                      properties:
                        key:
                          maxLength: 316
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 100
                    type: array
                    x-kubernetes-validations:
                    - message: operators In and NotIn need values, and the others take none
                      rule: self.all(e, (e.operator in ['In', 'NotIn']) == (has(e.values) && size(e.values) > 0))
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that a pool must carry, with these values.
                    maxProperties: 100
                    type: object
                type: object
              pausedUntil:
                description: Until then no node is consolidated, replaced or expired, and the drains of such nodes rest. Launches go on.
                format: date-time
                type: string
              podCooldown:
                description: For this long after one of its pods was moved, a workload is not moved for savings.
                pattern: ^([0-9]+[smh])+$
                type: string
              rollout:
                description: Replaces drifted nodes in waves, and halts if a wave does harm.
                properties:
                  canary:
                    description: How many nodes go first, before a whole soak is waited for. The default is 1.
                    format: int32
                    minimum: 0
                    type: integer
                  soak:
                    description: How long a wave's workloads have to be Ready again. The default is 15m.
                    pattern: ^([0-9]+[smh])+$
                    type: string
                type: object
              spotRebalance:
                description: What becomes of a spot node for which EC2 recommends a rebalance. The default is Report.
                enum:
                - Report
                - Replace
                type: string
              surge:
                description: Whether a Deployment's pod has a Ready successor before it is evicted. The default is Never.
                enum:
                - Never
                - WhenNeeded
                - Always
                type: string
              undersizedNodes:
                description: What becomes of a node that has no room for a new or grown DaemonSet. The default is Report.
                enum:
                - Report
                - Replace
                type: string
              windows:
                description: A reason that is named here starts only inside one of its windows.
                items:
                  description: A recurring time in which nodes may be disrupted.
                  properties:
                    duration:
                      description: How long it stays open.
                      pattern: ^([0-9]+[smh])+$
                      type: string
                    reasons:
                      description: The reasons that it is for; without any, all.
                      items:
                        enum:
                        - Empty
                        - Underutilized
                        - Drifted
                        - Expired
                        type: string
                      type: array
                    schedule:
                      description: When it opens, as a cron schedule.
                      pattern: ^(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|\s*\S+(\s+\S+){4}\s*)$
                      type: string
                    timeZone:
                      description: The schedule's IANA time zone, such as Europe/Berlin. The default is UTC.
                      type: string
                  required:
                  - duration
                  - schedule
                  type: object
                maxItems: 50
                type: array
            type: object
          status:
            description: Whether the policy is in force, and for how many pools.
            properties:
              conditions:
                description: Ready, Paused and, if it asks for surge, SurgeAllowed.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ''
                      description: The cause, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the object that was judged.
                      format: int64
                      type: integer
                    reason:
                      default: ''
                      description: The cause, as one word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              handledResume:
                description: The id of the last `headroom resume` that was carried out.
                type: string
              nodePools:
                description: How many NodePools it selects.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: DisruptionPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
