apiVersion: v1
kind: Service
metadata:
  name: slatewise
spec:
  # The Service is headless, because with one virtual address all of a client's calls would stay on one pod.
  clusterIP: None
  selector:
    slatewise/role: server
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
