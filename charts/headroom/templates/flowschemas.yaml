{{- /* Outside kube-system, a service account shares the workload-low level with every ordinary workload. */}}
{{- $version := "" }}
{{- range list "v1beta2" "v1beta3" "v1" }}
  {{- if $.Capabilities.APIVersions.Has (print "flowcontrol.apiserver.k8s.io/" .) }}{{ $version = . }}{{ end }}
{{- end }}
{{- $enabled := dig "enabled" true (.Values.flowSchemas | default dict) }}
{{- if and $enabled $version (ne .Release.Namespace "kube-system") (not .Values.observe) }}
{{- $all := list "*" }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" $all
  "namespaces" (list (include "headroom.lease" . | fromYaml).namespace) }}
{{- $anything := dict "apiGroups" $all "resources" $all "verbs" $all "namespaces" $all "clusterScope" true }}
{{- /* Just ahead of the built-in service-accounts (9000), so that a FlowSchema of the operator's own still wins. */}}
{{- range list
  (dict "suffix" "lease" "level" "leader-election" "precedence" 8800 "rule" $leases)
  (dict "suffix" "requests" "level" "workload-high" "precedence" 8900 "rule" $anything "paths" $all) }}
---
apiVersion: flowcontrol.apiserver.k8s.io/{{ $version }}
kind: FlowSchema
{{ include "headroom.metadata" (dict "root" $ "name" (printf "%s-%s" (include "headroom.fullname" $) .suffix) "namespace" false) }}
spec:
  priorityLevelConfiguration: {name: {{ .level }}}
  matchingPrecedence: {{ .precedence }}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "headroom.serviceAccount" $ | quote }}
            namespace: {{ quote $.Release.Namespace }}
      resourceRules: {{- list .rule | toYaml | nindent 8 }}
      {{- with .paths }}
      nonResourceRules: {{- list (dict "nonResourceURLs" . "verbs" $all) | toYaml | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
