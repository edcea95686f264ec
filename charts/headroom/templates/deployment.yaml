{{- $controller := .Values.controller }}
{{- $selector := include "headroom.selector" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
{{ include "headroom.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicas }}
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  {{- with .Values.strategy }}
  strategy: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge dict $selector (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "headroom.serviceAccount" . | quote }}
      automountServiceAccountToken: true
      # A Service's variables, such as METRICS_PORT for one named "metrics", could pass for settings.
      enableServiceLinks: false
      {{- include "headroom.placement" . | nindent 6 }}
      {{- $fields := pick .Values "dnsConfig" "dnsPolicy" "imagePullSecrets" "initContainers" "nodeSelector"
        "priorityClassName" "schedulerName" "tolerations" }}
      {{- $_ := set $fields "securityContext" .Values.podSecurityContext }}
      {{- $_ = set $fields "hostNetwork" (include "headroom.isOn" .Values.hostNetwork | empty | not) }}
      {{- $_ = set $fields "terminationGracePeriodSeconds" (int .Values.terminationGracePeriodSeconds) }}
      {{- $_ = set $fields "volumes" .Values.extraVolumes }}
      {{- range $field, $value := $fields }}
      {{- if $value }}{{ dict $field $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      containers:
        - name: {{ $controller.containerName | default "controller" }}
          image: {{ include "headroom.image" . | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: [run]
          env:
            {{- $variables := include "headroom.variables" . | fromYaml }}
            {{- range $controller.env | default list }}{{ $_ = unset $variables .name }}{{ end }}
            {{- range $name, $value := $variables }}
            - name: {{ $name }}
              value: {{ quote $value }}
            {{- end }}
            {{- with $controller.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - name: http-metrics
              containerPort: {{ $controller.metrics.port }}
            - name: http
              containerPort: {{ $controller.healthProbe.port }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          {{- $security := dict }}
          {{- /* Karpenter's values hold empty profiles, which the API server refuses. */}}
          {{- $known := get (.Files.Get "files/keys.yaml" | fromYaml) "controller.securityContext" }}
          {{- range $field, $value := $controller.securityContext | default dict }}
          {{- if and (has $field $known) (or $value (not (kindIs "map" $value))) }}{{ $_ = set $security $field $value }}{{ end }}
          {{- end }}
          {{- $fields = pick $controller "envFrom" }}
          {{- $_ = set $fields "resources" (include "headroom.resources" . | fromYaml) }}
          {{- $_ = set $fields "securityContext" $security }}
          {{- $_ = set $fields "volumeMounts" $controller.extraVolumeMounts }}
          {{- range $field, $value := $fields }}
          {{- if $value }}{{ dict $field $value | toYaml | nindent 10 }}{{ end }}
          {{- end }}
        {{- range $controller.sidecarContainer | default list }}
        {{- $sidecar := deepCopy . }}
        {{- with concat (.volumeMounts | default list) ($controller.extraVolumeMounts | default list)
          ($controller.sidecarVolumeMounts | default list) | uniq }}
        {{- $_ = set $sidecar "volumeMounts" . }}
        {{- end }}
        {{- list $sidecar | toYaml | nindent 8 }}
        {{- end }}
