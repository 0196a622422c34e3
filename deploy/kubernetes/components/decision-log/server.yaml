apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # fsGroup lets the server write to a new volume. The policy stops later mounts from changing the files' modes.
      securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
      containers:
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
