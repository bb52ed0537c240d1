{{- with .Values.autoscaling }}
{{- if .enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "deformd.name" $ }}
  labels: {{- include "deformd.serverLabels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "deformd.name" $ }}}
  minReplicas: {{ $.Values.replicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .cpuPercent }}}
    - type: Pods
      pods:
        metric: {name: deformd_wire_bytes_per_second}
        target: {type: AverageValue, averageValue: {{ quote .wireBytesPerSecond }}}
    - type: Pods
      pods:
        metric: {name: deformd_device_busy}
        target: {type: AverageValue, averageValue: {{ quote .deviceBusy }}}
  behavior:
    # A new replica has no load until clients have renewed their connections.
    scaleUp:
      policies: [{type: Percent, value: 100, periodSeconds: {{ max 60 $.Values.rollout.maxConnectionSeconds | min 1800 }}}]
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
{{- end }}
{{- end }}
