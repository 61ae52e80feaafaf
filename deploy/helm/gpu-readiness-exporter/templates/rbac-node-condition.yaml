{{- if and .Values.rbac.create .Values.nodeCondition.enabled }}
{{- $name := printf "%s-node-condition" (include "gpu-readiness.fullname" .) }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "nodes/status") "verbs" (list "patch") }}
{{- include "gpu-readiness.grant" (list . $name $rule) }}
{{- /* RBAC cannot say "its own node". From 1.30 a pod's token names its node, and a policy can. */}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- $user := printf "system:serviceaccount:%s:%s" (include "gpu-readiness.namespace" .) (include "gpu-readiness.serviceAccountName" .) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpu-readiness.labels" (list . "exporter" dict) | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes/status]
  matchConditions:
    - name: the-exporter
      expression: request.userInfo.username == {{ quote $user }}
  validations:
    - expression: object.metadata.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: the exporter may write only to the Node that its pod runs on
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpu-readiness.labels" (list . "exporter" dict) | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
