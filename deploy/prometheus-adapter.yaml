# Values for the prometheus-adapter chart, which gives the autoscaler its two custom metrics.
rules:
  custom:
    - seriesQuery: deformd_tensor_bytes_total{namespace!="",pod!=""}
      name: {matches: ^.*$, as: deformd_wire_bytes_per_second}
      resources: &pods
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>,direction=~"received|sent"}[2m]))
    - seriesQuery: deformd_device_busy_seconds_total{namespace!="",pod!=""}
      name: {matches: ^.*$, as: deformd_device_busy}
      resources: *pods
      metricsQuery: sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m]))
