---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitylimits.headroom.sh
spec:
  group: headroom.sh
  names:
    categories:
    - karpenter
    kind: CapacityLimit
    plural: capacitylimits
    singular: capacitylimit
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.resources.nodes
      name: Nodes
      type: string
    - jsonPath: .status.conditions[?(@.type=="LimitsExceeded")].status
      name: Limited
      type: string
    - jsonPath: .status.blockedPods
      name: Blocked
      type: integer
    - jsonPath: .status.tightest
      name: Tightest
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A CapacityLimit caps all managed nodes that match a label selector, whichever pools they belong to.
        properties:
          spec:
            description: The nodes that are capped, and the caps.
            properties:
              limits:
                additionalProperties:
                  allOf:
                  - minItems: 1
                    minProperties: 1
                  - maxItems: 0
                    maxProperties: 0
                  minimum: 0
                  not:
                    enum:
                    - true
                    - false
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-preserve-unknown-fields: true
                description: Caps on total node capacity, by resource, and on `nodes`, `unready-nodes` and `hourly-cost` (in USD).
                minProperties: 1
                type: object
              nodeSelector:
                description: The nodes that count. Without a selector, every managed node does.
                properties:
                  matchExpressions:
                    description: Conditions on a node's labels, all of which must hold.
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
                    description: Labels that a node must carry, with these values.
                    maxProperties: 100
                    type: object
                type: object
            required:
            - limits
            type: object
          status:
            description: What the selected nodes use, and whether more may be launched.
            properties:
              blockedPods:
                description: The number of waiting pods that this limit keeps from getting a node.
                format: int64
                type: integer
              conditions:
                description: LimitsExceeded.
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
              resources:
                additionalProperties:
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The usage that is counted against the limits.
                type: object
              tightest:
                description: The limit that is closest to full, such as `cpu 196/200`.
                type: string
            type: object
        required:
        - spec
        title: CapacityLimit
        type: object
    served: true
    storage: true
    subresources:
      status: {}
