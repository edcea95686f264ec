{{- /* Templates, because Helm never upgrades a chart's crds folder. Kept, because deleting a CRD deletes its nodes. */}}
{{- if and .Values.crds.install (not .Values.observe) }}
{{- $foreign := include "headroom.foreignCrds" . | fromYaml }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $name := $crd.metadata.name }}
{{- if or $.Values.crds.takeOver (not (hasKey $foreign $name)) }}
{{- with get $foreign $name }}{{ include "headroom.refuseLiveOwner" (dict "crd" $name "owner" .) }}{{ end }}
{{- $_ := set $crd.metadata "annotations" (merge dict $keep ($crd.metadata.annotations | default dict)) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
