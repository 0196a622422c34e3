apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: slatewise
spec:
  podSelector:
    matchLabels:
      slatewise/role: server
  # No egress rule: without Redis, the server dials nothing.
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              slatewise/client: "true"
    - ports: [{port: slatewise-admin}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
