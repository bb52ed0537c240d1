image:
  repository: deformd
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

# cuda, which gives each replica one GPU, or cpu.
device: cuda
# A rollout loses no request only with two or more.
replicas: 2
# Half of the memory limit becomes the host pool. A CPU limit would throttle the transport.
resources:
  requests: {cpu: "4", memory: 16Gi}
  limits: {memory: 16Gi}
# More of the server's flags, as ["--max-batch=32"].
extraArgs: []

credentials:
  # Clients need a certificate as well as the token.
  mutualTls: false
  # The chart makes both secrets unless you name both.
  serverSecret: "" # tls.crt and tls.key, and for mutual TLS the clients' ca.crt.
  clientSecret: "" # token and the servers' ca.crt, and for mutual TLS tls.crt and tls.key.
  # More names for the certificate that the chart makes.
  extraNames: []
  clusterDomain: cluster.local

rollout:
  # A replica goes before its successor comes, so no spare GPU is needed.
  maxSurge: 0
  maxUnavailable: 1
  # With drainDelaySeconds, longer than the 30 s for which cluster DNS may hide a new replica.
  minReadySeconds: 25
  # How long a stopping replica serves on while routing catches up, and then has to finish.
  drainDelaySeconds: 10
  drainSeconds: 20
  # Clients find added replicas within this time. 0 never renews a connection or ends a stream.
  maxConnectionSeconds: 120

# The highest of three demands wins. The last two need deploy/prometheus-adapter.yaml.
autoscaling:
  enabled: false
  maxReplicas: 8
  cpuPercent: 70 # Of the CPU request. Copying and TLS spend it.
  wireBytesPerSecond: 800M # Tensor bytes in and out of one replica.
  deviceBusy: 700m # The share of time in which a batch is on the device.

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may call the service, and that may scrape it.
  clients:
    - podSelector: {}
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

monitoring:
  # For the ServiceMonitor and PrometheusRule, which are made where their CRDs exist.
  labels: {}
  # For the ConfigMap that holds the dashboard.
  dashboardLabels: {grafana_dashboard: "1"}

# What `helm test` gives deformd-load.
loadTest:
  args: [--only=resnet50-c4, --dtype=float16, --concurrency=8, --duration=30s]
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {memory: 2Gi}

runtimeClassName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
