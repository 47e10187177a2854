{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "adapter.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "adapter.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: https
      {{- with .Values.networkPolicy.apiPeers }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if include "adapter.servesMetrics" . }}
    - ports:
        - port: metrics
      {{- with .Values.networkPolicy.metricsPeers }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  # No selector can name kube-apiserver on every network, so all egress is allowed.
  egress:
    - {}
{{- end }}
