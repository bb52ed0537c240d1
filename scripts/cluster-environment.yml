# Helm, a Kubernetes control plane and Prometheus, for ./dev cluster.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-helm=4
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - etcd=3.4
  - prometheus
