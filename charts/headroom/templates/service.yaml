apiVersion: v1
kind: Service
{{ include "headroom.metadata" (dict "root" . "annotations" .Values.service.annotations) }}
spec:
  selector: {{- include "headroom.selector" . | nindent 4 }}
  ports:
    - name: http-metrics
      port: {{ .Values.controller.metrics.port }}
      targetPort: http-metrics
