apiVersion: 1
providers:
  - name: slatewise
    type: file
    options:
      path: /etc/grafana/dashboards
