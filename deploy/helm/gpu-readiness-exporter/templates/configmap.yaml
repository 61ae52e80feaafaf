{{- /* There even when empty, so that the first setting restarts no pod either. */ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpu-readiness.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- .Values.config | default dict | toYaml | nindent 4 }}
