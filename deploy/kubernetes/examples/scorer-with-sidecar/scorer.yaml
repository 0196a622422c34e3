apiVersion: apps/v1
kind: Deployment
metadata:
  name: scorer
  labels:
    slatewise/role: sidecar # asks for the sidecar
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: scorer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: scorer
    spec:
      containers:
        - name: scorer
          image: registry.example.com/scorer:1.0.0
          env:
            - {name: RERANKER_ADDRESS, value: "127.0.0.1:50051"} # however your code learns an address
          ports:
            - {name: http, containerPort: 8080}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
