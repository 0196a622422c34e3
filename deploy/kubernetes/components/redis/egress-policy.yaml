# Not for sidecars: selecting a scorer's pod would cut off everything else that it dials.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: slatewise-to-redis
spec:
  podSelector:
    matchLabels:
      slatewise/role: server
  policyTypes: [Egress]
  egress:
    - ports: [{port: 6379}]
      to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: slatewise-redis
    # DNS, wherever the cluster keeps it.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
