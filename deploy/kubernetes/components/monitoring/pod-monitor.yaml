apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: slatewise
spec:
  # The job is "slatewise" for the base, and the scorer's name for a sidecar.
  jobLabel: app.kubernetes.io/name
  selector:
    matchExpressions:
      - {key: slatewise/role, operator: Exists}
  podMetricsEndpoints:
    - {port: slatewise-admin, interval: 15s}
