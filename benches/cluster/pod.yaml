# A service's pod with a proxy beside it. With its status and managed fields it is about 8 kB of JSON.
apiVersion: v1
kind: Pod
metadata:
  name: specimen
  labels: {app: specimen, team: payments, version: 4.12.0, pod-template-hash: 6f7d8c9b54}
  annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090", example.com/restarted-at: "2026-01-05T09:30:00Z"}
  ownerReferences:
    - {apiVersion: apps/v1, kind: ReplicaSet, name: specimen, uid: specimen, controller: true, blockOwnerDeletion: true}
spec:
  securityContext: {runAsNonRoot: true, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: main
      image: example.com/payments/service:4.12.0
      args: [serve, --config=/etc/service/config.yaml, --listen=:8080, --metrics=:9090]
      ports: [{name: http, containerPort: 8080}, {name: metrics, containerPort: 9090}]
      resources: {requests: {cpu: 580m, memory: 2Gi}, limits: {memory: 2Gi}}
      env: &env
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: DATABASE_URL, valueFrom: {secretKeyRef: {name: database, key: url}}}
        - {name: TRACING_ENDPOINT, value: "http://collector.telemetry.svc.cluster.local:4317"}
        - {name: CACHE_ENDPOINT, value: "cache.payments.svc.cluster.local:6379"}
        - {name: LOG_LEVEL, value: info}
      readinessProbe: &probe {httpGet: {path: /healthz, port: 8080}}
      livenessProbe: *probe
      securityContext: &confined {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: config, mountPath: /etc/service}, {name: scratch, mountPath: /tmp}]
    - name: proxy
      image: example.com/mesh/proxy:1.27.3
      resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 256Mi}}
      env: *env
      securityContext: *confined
  volumes:
    - {name: config, configMap: {name: service}}
    - {name: scratch, emptyDir: {}}
status:
  phase: Running
  hostIP: 10.0.0.1
  podIP: 10.1.0.1
  startTime: &then "2026-01-05T09:30:00Z"
  conditions:
    - {type: PodScheduled, status: "True", lastTransitionTime: *then}
    - {type: Initialized, status: "True", lastTransitionTime: *then}
    - {type: ContainersReady, status: "True", lastTransitionTime: *then}
    - {type: Ready, status: "True", lastTransitionTime: *then}
  containerStatuses:
    - name: main
      image: example.com/payments/service:4.12.0
      imageID: example.com/payments/service@sha256:3f1c9a7e5b2d4c6e8a0b1d3f5a7c9e2b4d6f8a1c3e5b7d9f0a2c4e6b8d1f3a5c
      containerID: containerd://7b9d1f3a5c7e9b2d4f6a8c0e1b3d5f7a9c2e4b6d8f0a1c3e5b7d9f2a4c6e8b0d
      ready: true
      state: {running: {startedAt: *then}}
    - name: proxy
      image: example.com/mesh/proxy:1.27.3
      imageID: example.com/mesh/proxy@sha256:5a7c9e2b4d6f8a1c3e5b7d9f0a2c4e6b8d1f3a5c3f1c9a7e5b2d4c6e8a0b1d3f
      containerID: containerd://1b3d5f7a9c2e4b6d8f0a1c3e5b7d9f2a4c6e8b0d7b9d1f3a5c7e9b2d4f6a8c0e
      ready: true
      state: {running: {startedAt: *then}}
