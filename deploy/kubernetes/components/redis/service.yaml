apiVersion: v1
kind: Service
metadata:
  name: slatewise-redis
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: slatewise-redis
  ports:
    - {name: redis, port: 6379, targetPort: redis}
