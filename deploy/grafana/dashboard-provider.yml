apiVersion: 1
providers:
  - name: jitserve
    type: file
    options:
      path: /etc/grafana/dashboards
