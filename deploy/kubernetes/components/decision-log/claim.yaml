apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: slatewise-decisions
spec:
  accessModes: [ReadWriteMany]
  resources:
    # More than SLATEWISE_DECISION_LOG_BYTES, since replicas that write at the same moment can pass that.
    requests: {storage: 12Gi}
