apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # The pod is yours, so no fsGroup is set. Give it one, or let user 65532 write to the volume.
      initContainers:
        - name: slatewise
          env:
            - {name: SLATEWISE_DECISION_LOG, value: /var/log/slatewise/log}
            - {name: SLATEWISE_DECISION_LOG_RATE, value: "1"}
            - {name: SLATEWISE_DECISION_LOG_BYTES, value: "10737418240"}
          volumeMounts:
            - {name: slatewise-decisions, mountPath: /var/log/slatewise}
      volumes:
        - name: slatewise-decisions
          persistentVolumeClaim: {claimName: slatewise-decisions}
