//! The catalog and the manifests that the tests share.

/// One type in one zone, so that every figure can be worked out by hand.
pub const CATALOG: &str = r#"{"instanceTypes": [{"name": "m.large",
  "labels": {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"},
  "capacity": {"cpu": "4", "memory": "16Gi", "pods": "20"},
  "allocatable": {"cpu": "4", "memory": "15Gi", "pods": "20"},
  "offerings": [{"zone": "z-1a", "capacityType": "on-demand", "price": 0.25}]}]}"#;

pub fn pool(name: &str, template: &str, spec: &str) -> String {
    format!(
        "---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {{name: {name}}}
spec:
  template:
    metadata: {{labels: {{team: payments}}}}
    spec:
      nodeClassRef: {{group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}
      requirements: [{{key: kubernetes.io/arch, operator: In, values: [amd64]}}]
      {template}
  {spec}
"
    )
}

/// Each replica takes a node of `CATALOG` to itself.
pub fn web(replicas: usize, pod_spec: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec:
      containers: [{{name: main, image: pause, resources: {{requests: {{cpu: 3}}}}}}]
      {pod_spec}
"
    )
}

pub const EMPTY_NODE: &str = "---
apiVersion: v1
kind: Node
metadata:
  name: idle
  labels:
    karpenter.sh/nodepool: main
    karpenter.sh/registered: 'true'
    karpenter.sh/initialized: 'true'
    karpenter.sh/capacity-type: on-demand
    node.kubernetes.io/instance-type: m.large
    topology.kubernetes.io/zone: z-1a
spec: {providerID: 'aws:///z-1a/i-1'}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 20}
  allocatable: {cpu: 4, memory: 15Gi, pods: 20}
  conditions: [{type: Ready, status: 'True'}]
";

pub fn open_pool() -> String {
    pool("main", "", "")
}

pub fn tainted_pool() -> String {
    pool("batch", "taints: [{key: batch, value: 'true', effect: NoSchedule}]", "")
}

/// Two of three replicas fit under the limit.
pub fn blocked() -> String {
    [pool("main", "", "limits: {cpu: 10}"), tainted_pool(), web(3, "")].concat()
}
