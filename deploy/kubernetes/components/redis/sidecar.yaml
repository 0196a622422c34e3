apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: slatewise
          env:
            - name: SLATEWISE_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: slatewise-redis, key: password}
