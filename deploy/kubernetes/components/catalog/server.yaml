apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: slatewise
          volumeMounts:
            - {name: slatewise-catalog, mountPath: /var/lib/slatewise, readOnly: true}
      volumes:
        - name: slatewise-catalog
          persistentVolumeClaim: {claimName: slatewise-catalog, readOnly: true}
