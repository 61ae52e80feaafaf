{{/* Takes (list $ NAME RULE). A ClusterRole of that one rule, bound to the chart's service account. */}}
{{- define "gpu-readiness.grant" -}}
{{- $root := first . }}
{{- $name := index . 1 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpu-readiness.labels" (list $root "exporter" dict) | nindent 4 }}
rules:
  {{- list (last .) | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "gpu-readiness.labels" (list $root "exporter" dict) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpu-readiness.serviceAccountName" $root }}
    namespace: {{ include "gpu-readiness.namespace" $root | quote }}
{{- end }}
