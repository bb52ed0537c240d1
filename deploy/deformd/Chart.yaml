apiVersion: v2
name: deformd
description: Deformable convolution, RoI pooling, BorderAlign and padding over gRPC
version: 0.1.0
appVersion: 0.1.0
# For gRPC probes.
kubeVersion: ">=1.27.0-0"
