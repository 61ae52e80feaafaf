{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "gpu-readiness.serviceAccountName" . }}
  namespace: {{ include "gpu-readiness.namespace" . | quote }}
  labels:
    {{- include "gpu-readiness.labels" (list . "exporter" dict) | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
