# headroom plan examples/blocked-pool.yaml
#
# Each pod needs a node of 16 CPUs. The x86 pool stops at 32 of its 40, so an alert on 90% usage would stay
# quiet while two pods wait. The arm pool has room, but the pods do not tolerate its taint.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: x86
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [c6i, m6i]}
  limits: {cpu: 40}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: arm
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [arm64]}
      taints:
        - {key: arch, value: arm64, effect: NoSchedule}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainer
spec:
  replicas: 4
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer}
    spec:
      containers:
        - name: main
          image: example.com/trainer
          resources:
            requests: {cpu: 14, memory: 16Gi}
