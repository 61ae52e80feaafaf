apiVersion: v1
kind: Service
metadata:
  name: {{ include "gpu-readiness.fullname" . }}
  namespace: {{ include "gpu-readiness.namespace" . | quote }}
  labels:
    {{- include "gpu-readiness.labels" (list . "exporter" .Values.service.labels) | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- /* A pod must hear about its own node or hear nothing. */}}
  internalTrafficPolicy: Local
  selector:
    {{- include "gpu-readiness.selectorLabels" (list . "exporter") | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.service.port }}
      targetPort: metrics
