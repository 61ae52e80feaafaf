{{/* What the exporter's pods and the gate's have in common. */}}

{{- define "gpu-readiness.podSpec" -}}
serviceAccountName: {{ include "gpu-readiness.serviceAccountName" . }}
{{- /* A Service named gpu-readiness would add variables in the name space of the exporter's flags. */}}
enableServiceLinks: false
{{- if .Values.hostNetwork }}
hostNetwork: true
{{- end }}
{{- /* A demo must not evict anything. */}}
{{- if and .Values.priorityClassName (not .Values.demo.enabled) }}
priorityClassName: {{ .Values.priorityClassName }}
{{- end }}
{{- $context := deepCopy (.Values.securityContext | default dict) }}
{{- if or .Values.seLinux.enabled .Values.openshift.securityContextConstraints.enabled }}
{{- $context = merge $context (dict "seLinuxOptions" (dict "type" "spc_t")) }}
{{- end }}
securityContext:
  {{- toYaml $context | nindent 2 }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "gpu-readiness.nodeSelector" -}}
{{- $selector := .Values.nodeSelector | default dict }}
{{- if .Values.demo.enabled }}
{{- $selector = omit $selector "nvidia.com/gpu.present" }}
{{- end }}
{{- toYaml $selector }}
{{- end }}

{{/* The start of every container. It ends inside `env`, so that a caller can add to that list. */}}
{{- define "gpu-readiness.container" -}}
{{- $image := .Values.image }}
{{- $name := list $image.registry $image.repository | compact | join "/" }}
{{- $tagged := printf "%s:%s" $name ($image.tag | default .Chart.AppVersion) -}}
image: {{ list $tagged $image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  {{- /* A pod's host name is the pod's own name. */}}
  - name: NODE_NAME
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
{{- end }}

{{/* containerSecurityContext, for a container that must be uid 0. */}}
{{- define "gpu-readiness.rootSecurityContext" -}}
{{- $context := deepCopy (.Values.containerSecurityContext | default dict) }}
{{- mergeOverwrite $context (dict "runAsNonRoot" false "runAsUser" 0 "runAsGroup" 0) | toYaml }}
{{- end }}
