---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeclaims.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodeClaim
    plural: nodeclaims
    singular: nodeclaim
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.node\.kubernetes\.io/instance-type
      name: Type
      type: string
    - jsonPath: .metadata.labels.karpenter\.sh/capacity-type
      name: Capacity
      type: string
    - jsonPath: .metadata.labels.topology\.kubernetes\.io/zone
      name: Zone
      type: string
    - jsonPath: .status.nodeName
      name: Node
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.imageID
      name: ImageID
      priority: 1
      type: string
    - jsonPath: .status.providerID
      name: ID
      priority: 1
      type: string
    - jsonPath: .metadata.labels.karpenter\.sh/nodepool
      name: NodePool
      priority: 1
      type: string
    - jsonPath: .spec.nodeClassRef.name
      name: NodeClass
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drifted")].status
      name: Drifted
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A NodeClaim asks for one node and follows its machine from launch to termination.
        properties:
          spec:
            description: The node that is wanted. It cannot be changed.
            properties:
              expireAfter:
                default: 720h
                description: The age at which the node is drained and removed, or Never.
                pattern: ^(([0-9]+[smh])+|Never)$
                type: string
              nodeClassRef:
                description: The node class that holds the cloud's settings for this node.
                properties:
                  group:
                    description: 'The class''s API group: karpenter.k8s.aws.'
                    minLength: 1
                    pattern: ^[^/]*$
                    type: string
                  kind:
                    description: 'The class''s kind: EC2NodeClass.'
                    minLength: 1
                    type: string
                  name:
                    description: The class's name.
                    minLength: 1
                    type: string
                required:
                - group
                - kind
                - name
                type: object
              requirements:
                description: Conditions on the node's labels, all of which must hold.
                items:
                  description: A condition on one node label.
                  properties:
                    key:
                      description: The label.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: kubernetes.io/hostname and new labels under karpenter.sh or karpenter.k8s.aws are restricted
                        rule: self != 'kubernetes.io/hostname' && (self in ["karpenter.k8s.aws/capacity-reservation-id","karpenter.k8s.aws/capacity-reservation-interruptible","karpenter.k8s.aws/capacity-reservation-type","karpenter.k8s.aws/ec2nodeclass","karpenter.k8s.aws/instance-accelerator-count","karpenter.k8s.aws/instance-accelerator-manufacturer","karpenter.k8s.aws/instance-accelerator-name","karpenter.k8s.aws/instance-capability-flex","karpenter.k8s.aws/instance-category","karpenter.k8s.aws/instance-cpu","karpenter.k8s.aws/instance-cpu-manufacturer","karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz","karpenter.k8s.aws/instance-ebs-bandwidth","karpenter.k8s.aws/instance-encryption-in-transit-supported","karpenter.k8s.aws/instance-family","karpenter.k8s.aws/instance-generation","karpenter.k8s.aws/instance-gpu-count","karpenter.k8s.aws/instance-gpu-manufacturer","karpenter.k8s.aws/instance-gpu-memory","karpenter.k8s.aws/instance-gpu-name","karpenter.k8s.aws/instance-hypervisor","karpenter.k8s.aws/instance-local-nvme","karpenter.k8s.aws/instance-memory","karpenter.k8s.aws/instance-network-bandwidth","karpenter.k8s.aws/instance-size","karpenter.k8s.aws/instance-tenancy","karpenter.k8s.aws/nitro-sandbox","karpenter.k8s.aws/placement-group-id","karpenter.k8s.aws/placement-group-partition","karpenter.sh/capacity-type","karpenter.sh/nodepool"] || !self.matches('^([^/]*[.])?karpenter[.](sh|k8s[.]aws)/'))
                    minValues:
                      description: The fewest different values of the label that a launch must leave the cloud to choose from.
                      format: int32
                      maximum: 50
                      minimum: 1
                      type: integer
                    operator:
                      description: How the label's value relates to `values`.
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      - Gt
                      - Lt
                      - Gte
                      - Lte
                      type: string
                    values:
                      description: The values for In and NotIn, or one whole number for a comparison.
                      items:
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                        type: string
                      type: array
                  required:
                  - key
                  - operator
                  type: object
                  x-kubernetes-validations:
                  - message: operator In needs at least one value
                    rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                  - message: operators Gt, Lt, Gte and Lte need exactly one value, a whole number of 0 or more
                    rule: '!(self.operator in [''Gt'', ''Lt'', ''Gte'', ''Lte'']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches(''^[0-9]+$''))'
                  - message: with operator In, minValues cannot be more than the number of values
                    rule: self.operator != 'In' || !has(self.minValues) || (has(self.values) && size(self.values) >= self.minValues)
                maxItems: 100
                type: array
              resources:
                description: The room that the node must have.
                properties:
                  requests:
                    additionalProperties:
                      minimum: 0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The sum of the requests of the pods that the node is for, DaemonSets included.
                    type: object
                type: object
              startupTaints:
                description: Taints that the node starts with and that something else removes.
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    timeAdded:
                      format: date-time
                      type: string
                    value:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              taints:
                description: Taints that the node keeps.
                items:
                  properties:
                    effect:
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    timeAdded:
                      format: date-time
                      type: string
                    value:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              terminationGracePeriod:
                description: The longest that a drain may take before the remaining pods are deleted. Without it, a drain waits for ever.
                pattern: ^([0-9]+[smh])+$
                type: string
            required:
            - nodeClassRef
            - requirements
            type: object
            x-kubernetes-validations:
            - message: a NodeClaim's spec is immutable
              rule: self == oldSelf
          status:
            description: The machine behind a claim, and how far it has come.
            properties:
              allocatable:
                additionalProperties:
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The room for pods, as estimated at launch.
                type: object
              capacity:
                additionalProperties:
                  minimum: 0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The node's capacity, as estimated at launch.
                type: object
              conditions:
                description: Ready with its inputs, and the progress of disruption and termination.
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
              imageID:
                description: The image that the machine was launched from.
                type: string
              lastPodEventTime:
                description: When a pod last came to the node or left it.
                format: date-time
                type: string
              nodeName:
                description: The Node's name, once it has registered.
                type: string
              providerID:
                description: The machine's identity in the cloud, as its Node gives it.
                type: string
            type: object
        required:
        - spec
        title: NodeClaim
        type: object
    served: true
    storage: true
    subresources:
      status: {}
