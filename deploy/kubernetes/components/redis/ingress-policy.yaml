# Slatewise reads; whatever loads the catalog carries the label `slatewise/loader: "true"`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: slatewise-redis
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: slatewise-redis
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: redis}]
      from:
        - podSelector:
            matchExpressions:
              - {key: slatewise/role, operator: Exists}
        - podSelector:
            matchLabels:
              slatewise/loader: "true"
