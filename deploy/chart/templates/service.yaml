apiVersion: v1
kind: Service
metadata:
  {{- include "adapter.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "adapter.selector" . | nindent 4 }}
  ports:
    - name: https
      port: {{ .Values.service.port }}
      targetPort: https
    {{- if include "adapter.servesMetrics" . }}
    - name: metrics
      port: {{ .Values.metrics.port }}
      targetPort: metrics
    {{- end }}
