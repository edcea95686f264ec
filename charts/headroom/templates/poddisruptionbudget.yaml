apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "headroom.metadata" (dict "root" . "name" .Values.podDisruptionBudget.name) }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "headroom.selector" . | nindent 6 }}
