{{- $rollout := .Values.rollout }}
{{- $resources := deepCopy .Values.resources }}
{{- if eq .Values.device "cuda" }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" 1)) }}
{{- else if ne .Values.device "cpu" }}
{{- fail (printf "device is %q, expected cuda or cpu" .Values.device) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "deformd.name" . }}
  labels: {{- include "deformd.serverLabels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  minReadySeconds: {{ $rollout.minReadySeconds }}
  progressDeadlineSeconds: 1200
  strategy:
    rollingUpdate:
      maxSurge: {{ $rollout.maxSurge }}
      maxUnavailable: {{ $rollout.maxUnavailable }}
  selector:
    matchLabels: {{- include "deformd.serverLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "deformd.serverLabels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "deformd.pod" . | nindent 6 }}
      # The server gives up by itself 10 s after its drain should have ended.
      terminationGracePeriodSeconds: {{ addf $rollout.drainDelaySeconds $rollout.drainSeconds 15 | ceil }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      {{- $gpuNodes := list (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") }}
      tolerations: {{ concat .Values.tolerations (ternary $gpuNodes list (eq .Values.device "cuda")) | default list | toJson }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "deformd.serverLabels" . | nindent 14 }}
      containers:
        - name: deformd
          {{- include "deformd.container" . | nindent 10 }}
          args:
            - --device={{ .Values.device }}
            - --listen=0.0.0.0:8001
            - --metrics=0.0.0.0:8002
            - --health=0.0.0.0:8003
            - --tls-cert=/etc/deformd/server/tls.crt
            - --tls-key=/etc/deformd/server/tls.key
            {{- if .Values.credentials.mutualTls }}
            - --tls-client-ca=/etc/deformd/server/ca.crt
            {{- end }}
            - --token-file=/etc/deformd/tokens/token
            - --drain-delay-seconds={{ $rollout.drainDelaySeconds }}
            - --drain-seconds={{ $rollout.drainSeconds }}
            {{- with $rollout.maxConnectionSeconds }}
            - --max-connection-seconds={{ . }}
            {{- end }}
            - --log-format=json
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # Every kernel is loaded before the server is ready, and not only the self-check's.
            - {name: CUDA_MODULE_LOADING, value: EAGER}
            - {name: CUDA_CACHE_PATH, value: /var/cache/deformd}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
            - {name: health, containerPort: 8003}
          # A GPU newer than the image's compiles its kernels first, which takes minutes.
          startupProbe:
            grpc: {port: 8003, service: readiness}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 450
          readinessProbe:
            grpc: {port: 8003, service: readiness}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            grpc: {port: 8003, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{ toJson $resources }}
          volumeMounts:
            - {name: server, mountPath: /etc/deformd/server, readOnly: true}
            - {name: tokens, mountPath: /etc/deformd/tokens, readOnly: true}
            - {name: cache, mountPath: /var/cache/deformd}
      volumes:
        - name: server
          secret:
            secretName: {{ include "deformd.serverSecret" . }}
            defaultMode: 0440
        - name: tokens
          secret:
            secretName: {{ include "deformd.clientSecret" . }}
            defaultMode: 0440
            items: [{key: token, path: token}]
        - name: cache
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "deformd.name" . }}
  labels: {{- include "deformd.serverLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A replica on a broken GPU must not keep its node from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "deformd.serverLabels" . | nindent 6 }}
