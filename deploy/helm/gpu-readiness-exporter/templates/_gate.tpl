{{/* Takes (list $ COMMAND FLAG...). A container of the gate: a client of this node's exporter. */}}
{{- define "gpu-readiness.gate.container" -}}
{{- $root := first . }}
{{- $loopback := printf "http://127.0.0.1:%v" $root.Values.service.port }}
{{- include "gpu-readiness.container" $root }}
args:
  {{- rest . | toYaml | nindent 2 }}
  - --url={{ ternary $loopback (include "gpu-readiness.serviceUrl" $root) $root.Values.hostNetwork }}
  {{- /* Where a proxy ignores internalTrafficPolicy, another node's answer must not open this node's gate. */}}
  - --node-name=$(NODE_NAME)
{{- with $root.Values.gpuOperatorGate.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/*
The user's affinity, and one writer of the marker files per node. When the node's label changes, the old writer
lingers and deletes the files as it stops. The scheduler applies the term both ways, so whichever comes next waits.
One term, not two: the scheduler retries at once only if the pod that went matched every term.
*/}}
{{- define "gpu-readiness.gate.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $writers := dict "key" "app" "operator" "In" "values" (list "nvidia-sandbox-validator" "gpu-readiness-gate") }}
{{- $term := dict "labelSelector" (dict "matchExpressions" (list $writers)) "namespaceSelector" dict "topologyKey" "kubernetes.io/hostname" }}
{{- $terms := append (dig "podAntiAffinity" $required list $affinity) $term }}
{{- mergeOverwrite $affinity (dict "podAntiAffinity" (dict $required $terms)) | toYaml }}
{{- end }}
