{{/* One name for every release: each API has one owner, so a cluster has one adapter. */}}
{{- define "adapter.name" -}}
vmi-metrics-adapter
{{- end }}

{{- define "adapter.selector" -}}
app.kubernetes.io/name: {{ include "adapter.name" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "adapter.labels" -}}
app.kubernetes.io/name: {{ include "adapter.name" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "adapter.metadata" -}}
name: {{ include "adapter.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "adapter.labels" . | nindent 2 }}
{{- end }}

{{- define "adapter.securePort" -}}
{{ .Values.securePort | default (ternary 10261 6443 .Values.hostNetwork) | int }}
{{- end }}

{{- define "adapter.servesMetrics" -}}
{{ if or .Values.metrics.enabled .Values.serviceMonitor.enabled }}true{{ end }}
{{- end }}

{{- define "adapter.apiServices" -}}
- v1beta1.metrics.k8s.io
- v1.metrics.k8s.io
- v1beta2.custom.metrics.k8s.io
- v1beta1.external.metrics.k8s.io
- v1alpha1.vmi-metrics.internal
{{- end }}

{{/* What the server's and the hooks' pods share. It meets the restricted Pod Security profile. */}}
{{- define "adapter.pod" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "adapter.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}

{{/* Takes the root context, the ServiceAccount's name, and the binding's role and namespace. */}}
{{- define "adapter.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if .namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "adapter.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ if .namespace }}Role{{ else }}ClusterRole{{ end }}
  name: {{ .role | default .name }}
subjects:
  - kind: ServiceAccount
    name: {{ .account }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
