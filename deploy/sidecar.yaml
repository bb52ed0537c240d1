# deformd beside its client, so that tensors pass through shared memory.
apiVersion: v1
kind: Pod
metadata:
  name: deformd-sidecar
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  # The server can open only its own user's shared memory.
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: deformd
      image: deformd:0.1.0
      restartPolicy: Always
      args:
        - --device=cuda
        - --listen=unix:/run/deformd/socket
        - --health=0.0.0.0:8003
        - --shared-memory
      startupProbe:
        grpc: {port: 8003, service: readiness}
        periodSeconds: 2
        failureThreshold: 450
      resources:
        limits: {memory: 16Gi, nvidia.com/gpu: 1}
      securityContext: &restricted
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts: &shared
        - {name: socket, mountPath: /run/deformd}
        - {name: memory, mountPath: /dev/shm}
  containers:
    # In place of your own program.
    - name: client
      image: deformd:0.1.0
      command: [/opt/deformd/bin/deformd-load]
      args:
        - --server=unix:/run/deformd/socket
        - --memory=system
        - --only=centernet-deep
        - --duration=3s
      securityContext: *restricted
      volumeMounts: *shared
  volumes:
    - name: socket
      emptyDir: {}
    - name: memory
      emptyDir: {medium: Memory, sizeLimit: 4Gi}
