# One address, which balances connections.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "deformd.name" . }}
  labels: {{- include "deformd.labels" . | nindent 4 }}
spec:
  selector: {{- include "deformd.serverLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: tls}
---
# Every ready replica's address, for clients that balance calls, and for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "deformd.name" . }}-headless
  labels: {{- include "deformd.serverLabels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "deformd.serverLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: tls}
    - {name: metrics, port: 8002, targetPort: metrics}
{{- if .Values.networkPolicy.enabled }}
---
# A node can always reach its pods, so the probes need no rule. The server calls nobody.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "deformd.name" . }}
  labels: {{- include "deformd.serverLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "deformd.serverLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels: {{- include "deformd.labels" . | nindent 14 }}
        {{- range .Values.networkPolicy.clients }}
        - {{ toJson . }}
        {{- end }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: metrics}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
