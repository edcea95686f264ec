{{- $own := (include "headroom.metadata" (dict "root" . "annotations" .Values.service.annotations) | fromYaml).metadata }}
{{- $services := list $own }}
{{- with include "headroom.karpenterMonitoring" . | fromYaml }}
  {{- $labels := merge dict .serviceLabels $own.labels }}
  {{- /* No pod may be scraped twice, which would double every sum. */}}
  {{- $needed := not (or (include "headroom.hasServiceMonitor" $) (deepEqual $labels $own.labels)) }}
  {{- $name := .serviceName | default (printf "%s-karpenter" ($own.name | trunc 53 | trimSuffix "-")) }}
  {{- if and $needed (eq $name $own.name) }}
    {{- fail (printf "The release's own Service is named %s. Give karpenterMonitoring.serviceName another name." $name) }}
  {{- end }}
  {{- /* It has no annotations, since those may ask for a scrape too. */}}
  {{- if $needed }}{{ $services = append $services (dict "name" $name "namespace" $own.namespace "labels" $labels) }}{{ end }}
{{- end }}
{{- range $services }}
---
apiVersion: v1
kind: Service
metadata: {{- toYaml . | nindent 2 }}
spec:
  selector: {{- include "headroom.selector" $ | nindent 4 }}
  ports:
    - name: http-metrics
      port: {{ $.Values.controller.metrics.port }}
      targetPort: http-metrics
{{- end }}
