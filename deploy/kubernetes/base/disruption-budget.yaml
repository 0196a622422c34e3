apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: slatewise
spec:
  maxUnavailable: 1
  # A pod that cannot start must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      slatewise/role: server
