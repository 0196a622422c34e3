apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: slatewise
          # For a snapshot of up to 1 GiB. The server holds one copy of it, and two during a reload.
          resources:
            requests: {memory: 1408Mi}
            limits: {memory: 6400Mi}
          volumeMounts:
            - {name: slatewise-catalog, mountPath: /var/lib/slatewise, readOnly: true}
      volumes:
        - name: slatewise-catalog
          persistentVolumeClaim: {claimName: slatewise-catalog, readOnly: true}
