{{- define "deformd.name" -}}
{{ ternary .Release.Name (print .Release.Name "-deformd") (contains "deformd" .Release.Name) | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* The host that has an address for each ready replica. */}}
{{- define "deformd.headless" -}}
{{ include "deformd.name" . }}-headless.{{ .Release.Namespace }}.svc.{{ .Values.credentials.clusterDomain }}
{{- end }}

{{- define "deformd.labels" -}}
app.kubernetes.io/name: deformd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "deformd.serverLabels" -}}
{{ include "deformd.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "deformd.serverSecret" -}}
{{ .Values.credentials.serverSecret | default (print (include "deformd.name" .) "-server") }}
{{- end }}

{{- define "deformd.clientSecret" -}}
{{ .Values.credentials.clientSecret | default (print (include "deformd.name" .) "-client") }}
{{- end }}

{{/* What the server's pods and the load test's have in common. */}}
{{- define "deformd.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "deformd.container" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
