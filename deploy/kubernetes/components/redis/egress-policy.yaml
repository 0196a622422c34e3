# This does not select sidecars, because it would block all the other outgoing traffic of a scorer's pod.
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
