apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: slatewise-catalog
spec:
  # Your job writes with `slatewise catalog build` while replicas on many nodes read. Each replica
  # serves its own verified copy, so a rebuild is safe on NFS too.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
