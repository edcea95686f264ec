{{- /* RBAC cannot grant a patch of one field, so admission takes back all the rest. */}}
{{- if and (.Values.surge).enabled (not .Values.observe) }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "surge.enabled needs Kubernetes 1.30 or later, for its ValidatingAdmissionPolicy" }}
{{- end }}
{{- $object := dict "root" . "name" (printf "%s-surge" (include "headroom.fullname" .)) "namespace" false }}
{{- $user := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "headroom.serviceAccount" .) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "headroom.metadata" $object }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-headroom
      expression: {{ printf "request.userInfo.username == %q" $user | quote }}
  variables:
    {{- range $field := list "labels" "annotations" }}
    - name: {{ $field }}
      expression: "[oldObject, object].map(pod, has(pod.metadata.{{ $field }}) ? pod.metadata.{{ $field }} : {})"
    {{- end }}
  validations:
    - message: headroom may not change a pod's spec, owners or finalizers
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?generateName == oldObject.metadata.?generateName
    {{- range $field, $key := dict "labels" "pod-template-hash" "annotations" "headroom.sh/surge" }}
    - message: of a pod's {{ $field }}, headroom may change only {{ $key }}
      expression: >-
        variables.{{ $field }}.all(one, one.all(key, key == '{{ $key }}' ||
        variables.{{ $field }}.all(other, key in other && other[key] == one[key])))
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "headroom.metadata" $object }}
spec:
  policyName: {{ $object.name }}
  validationActions: [Deny]
{{- end }}
