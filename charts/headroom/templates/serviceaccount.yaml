{{- if include "headroom.isOn" .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "headroom.metadata" (dict "root" . "name" (include "headroom.serviceAccount" .) "annotations" .Values.serviceAccount.annotations) }}
{{- end }}
