# Prometheus rules. The chart narrows the job's matcher to its own release.
groups:
  - name: deformd
    rules:
      - alert: DeformdDown
        expr: (sum(up{job="deformd"}) or vector(0)) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of deformd is serving.
      - alert: DeformdReplicaDown
        expr: up{job="deformd"} < 1
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} is not serving. Its log says if the self-check failed."
      - alert: DeformdRestarting
        expr: resets(deformd_device_busy_seconds_total{job="deformd"}[1h]) > 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} keeps restarting. Exit status 3 means that it lost its GPU."
      - alert: DeformdRequestsFailing
        expr: >-
          sum(rate(deformd_requests_total{job="deformd",status=~"INTERNAL|UNAVAILABLE|DEADLINE_EXCEEDED"}[5m]))
          / sum(rate(deformd_requests_total{job="deformd"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail or time out."
      - alert: DeformdOverloaded
        expr: >-
          sum(rate(deformd_requests_total{job="deformd",status="RESOURCE_EXHAUSTED"}[5m]))
          / sum(rate(deformd_requests_total{job="deformd"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests find no room. Add replicas or memory."
      - alert: DeformdQueueSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (le) (rate(deformd_phase_seconds_bucket{job="deformd",phase="queue"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in a hundred waits {{ $value | humanizeDuration }} for the device.
      - alert: DeformdCacheTooSmall
        expr: sum by (pod) (rate(deformd_cache_evictions_total{job="deformd"}[15m])) > 1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.pod }} keeps dropping weights, which then travel again. Raise --cache."
      - alert: DeformdCallsRefused
        expr: sum by (reason) (rate(deformd_unauthenticated_calls_total{job="deformd"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls keep coming with credentials that are {{ $labels.reason }}.
      - alert: DeformdCredentialsStale
        expr: deformd_credentials_stale{job="deformd"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} cannot use a credential file, and would not start again."
      - alert: DeformdCertificateExpiring
        expr: min(deformd_certificate_expiry_timestamp_seconds{job="deformd"} - time()) / 86400 < 14
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The servers' certificate expires in {{ $value | humanize }} days.
