apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: slatewise
spec:
  podSelector:
    matchLabels:
      slatewise/role: server
  # There is no egress rule. Add one if the server must reach Redis or a tracing collector.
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
