# headroom plan examples/capacity-limit.yaml
#
# Spot is capped at two nodes across all pools, so the other pods get on-demand nodes.
# A second limit caps what all managed nodes may cost.
apiVersion: headroom.sh/v1alpha1
kind: CapacityLimit
metadata:
  name: spot
spec:
  nodeSelector:
    matchLabels: {karpenter.sh/capacity-type: spot}
  limits: {nodes: 2}
---
apiVersion: headroom.sh/v1alpha1
kind: CapacityLimit
metadata:
  name: budget
spec:
  limits: {hourly-cost: 5}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [c6i.xlarge, m6i.xlarge]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 5
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      containers:
        - name: main
          image: example.com/worker
          resources:
            requests: {cpu: 3, memory: 4Gi}
