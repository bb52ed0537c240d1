apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "deformd.name" . }}-load
  labels: {{- include "deformd.labels" . | nindent 4 }}
  annotations: {helm.sh/hook: test}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "deformd.labels" . | nindent 8 }}
    spec:
      {{- include "deformd.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: load
          {{- include "deformd.container" . | nindent 10 }}
          command: [/opt/deformd/bin/deformd-load]
          args:
            - --server={{ include "deformd.headless" . }}:8001
            - --tls-ca=/etc/deformd/client/ca.crt
            {{- if .Values.credentials.mutualTls }}
            - --tls-cert=/etc/deformd/client/tls.crt
            - --tls-key=/etc/deformd/client/tls.key
            {{- end }}
            - --token-file=/etc/deformd/client/token
            {{- range .Values.loadTest.args }}
            - {{ quote . }}
            {{- end }}
          resources: {{ toJson .Values.loadTest.resources }}
          volumeMounts:
            - {name: client, mountPath: /etc/deformd/client, readOnly: true}
      volumes:
        - name: client
          secret:
            secretName: {{ include "deformd.clientSecret" . }}
            defaultMode: 0440
