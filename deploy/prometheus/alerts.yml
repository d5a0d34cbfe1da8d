# alerts.test.yml shows when each one fires: `promtool test rules alerts.test.yml`.
groups:
  - name: jitserve
    rules:
      - alert: JitserveDown
        expr: absent(jitserve_ready == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No server is ready, or none can be scraped.

      - alert: JitserveReplicaNotReady
        expr: up{job="jitserve"} == 0 or jitserve_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready or cannot be scraped."

      - alert: JitserveRestarting
        expr: changes(process_start_time_seconds{job="jitserve"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. Check its memory limit."

      - alert: JitserveLoadFailed
        expr: max by (model, version, cause) (jitserve_load_failed) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} {{ $labels.version }} cannot load: {{ $labels.cause }}"

      - alert: JitserveDeviceDown
        expr: min by (instance, device) (jitserve_device_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is out of the rotation."

      # Invalid and cancelled calls are the callers' doing, so they raise no alert.
      - alert: JitserveErrors
        expr: |
          sum by (model) (rate(jitserve_calls_total{outcome="error"}[5m]))
            / sum by (model) (rate(jitserve_calls_total[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.model }} fail."

      - alert: JitserveOverloaded
        expr: |
          sum by (model) (rate(jitserve_calls_total{outcome=~"overloaded|timeout"}[5m]))
            / sum by (model) (rate(jitserve_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} refuses calls or misses deadlines. Add replicas."

      # Time in the queue means the same for every model, which total latency does not.
      - alert: JitserveQueueing
        expr: |
          histogram_quantile(0.99, sum by (model, le) (rate(jitserve_queue_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.model }} wait over a second for an engine. Add replicas."
