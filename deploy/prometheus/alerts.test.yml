rule_files: [alerts.yml]

tests:
  - name: a healthy service with careless callers is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="jitserve", instance="a"}', values: 1x20}
      - {series: 'jitserve_ready{job="jitserve", instance="a"}', values: 1x5 0 1x14}
      - {series: 'process_start_time_seconds{job="jitserve", instance="a"}', values: 0x5 360x15}
      - {series: 'jitserve_device_up{instance="a", device="cpu"}', values: 1x20}
      - {series: 'jitserve_calls_total{model="m", outcome="ok"}', values: 0+1000x20}
      - {series: 'jitserve_calls_total{model="m", outcome="invalid"}', values: 0+1000x20}
      - {series: 'jitserve_calls_total{model="m", outcome="error"}', values: 0+1x20}
      - {series: 'jitserve_calls_total{model="idle", outcome="error"}', values: 0x20}
      - {series: 'jitserve_queue_seconds_bucket{model="m", le="0.1"}', values: 0+1000x20}
      - {series: 'jitserve_queue_seconds_bucket{model="m", le="+Inf"}', values: 0+1000x20}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[20m])
        eval_time: 20m
        exp_samples: []

  - name: every fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="jitserve", instance="a"}', values: 1x20}
      - {series: 'up{job="jitserve", instance="b"}', values: 0x20}
      - {series: 'jitserve_ready{job="jitserve", instance="a"}', values: 0x20}
      - {series: 'process_start_time_seconds{job="jitserve", instance="a"}', values: 0+60x20}
      - {series: 'jitserve_load_failed{model="m", version="2", cause="why"}', values: 1x20}
      - {series: 'jitserve_device_up{instance="a", device="cuda:0"}', values: 0x20}
      - {series: 'jitserve_calls_total{model="m", outcome="ok"}', values: 0+90x20}
      - {series: 'jitserve_calls_total{model="m", outcome="error"}', values: 0+5x20}
      - {series: 'jitserve_calls_total{model="m", outcome="timeout"}', values: 0+5x20}
      - {series: 'jitserve_queue_seconds_bucket{model="m", le="1"}', values: 0+50x20}
      - {series: 'jitserve_queue_seconds_bucket{model="m", le="2.5"}', values: 0+100x20}
      - {series: 'jitserve_queue_seconds_bucket{model="m", le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="JitserveDown"}', value: 1}
          - {labels: '{alertname="JitserveReplicaNotReady"}', value: 2}
          - {labels: '{alertname="JitserveRestarting"}', value: 1}
          - {labels: '{alertname="JitserveLoadFailed"}', value: 1}
          - {labels: '{alertname="JitserveDeviceDown"}', value: 1}
          - {labels: '{alertname="JitserveErrors"}', value: 1}
          - {labels: '{alertname="JitserveOverloaded"}', value: 1}
          - {labels: '{alertname="JitserveQueueing"}', value: 1}

  - name: servers that vanish from service discovery count as down
    interval: 1m
    input_series:
      - {series: 'jitserve_ready{job="jitserve", instance="a"}', values: 1x5 stale}
    alert_rule_test:
      - alertname: JitserveDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No server is ready, or none can be scraped."}
