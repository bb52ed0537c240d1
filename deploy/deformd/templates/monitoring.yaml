{{- $name := include "deformd.name" . }}
{{- $labels := merge (include "deformd.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/ServiceMonitor" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "deformd.serverLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: 15s
      relabelings: [{action: replace, targetLabel: job, replacement: {{ $name }}}]
{{- end }}
{{- if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  {{- $ours := printf "namespace=%q,job=%q" .Release.Namespace $name }}
  {{- .Files.Get "files/alerts.yaml" | replace `job="deformd"` $ours | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ merge (include "deformd.labels" . | fromYaml) .Values.monitoring.dashboardLabels | toJson }}
data:
  deformd.json: {{ .Files.Get "files/dashboard.json" | toJson }}
