apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: slatewise
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: slatewise}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    # A replica can use one core. The spare half carries a surge while new pods start.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 50}
  behavior:
    scaleDown:
      policies:
        - {type: Percent, value: 25, periodSeconds: 60}
