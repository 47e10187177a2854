{{- $values := .Values }}
{{- if not (or $values.apis.resource $values.apis.custom $values.apis.external) }}
{{- fail "turn on at least one of apis.resource, apis.custom and apis.external" }}
{{- end }}
{{- if and $values.upstream.insecureTLS $values.upstream.caConfigMap }}
{{- fail "set upstream.caConfigMap or upstream.insecureTLS, not both" }}
{{- end }}
{{- if and (not $values.upstream.url) (or $values.upstream.insecureTLS $values.upstream.caConfigMap) }}
{{- fail "set upstream.url too, such as https://metrics-server.kube-system.svc" }}
{{- end }}
{{- if and (not $values.prometheus.url) (or $values.prometheus.caConfigMap $values.prometheus.tokenSecret $values.prometheus.tenant) }}
{{- fail "set prometheus.url too" }}
{{- end }}
{{- if and $values.releaseFinishedPods.enabled (not $values.releaseFinishedPods.namespaces) }}
{{- fail "list in releaseFinishedPods.namespaces where the adapter may patch pods" }}
{{- end }}
