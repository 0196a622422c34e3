apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: slatewise
          env:
            - {name: SLATEWISE_TLS_CERT, value: /etc/slatewise/tls/tls.crt}
            - {name: SLATEWISE_TLS_KEY, value: /etc/slatewise/tls/tls.key}
            - {name: SLATEWISE_TLS_CLIENT_CA, value: /etc/slatewise/tls/ca.crt}
          volumeMounts:
            - {name: slatewise-tls, mountPath: /etc/slatewise/tls, readOnly: true}
      volumes:
        - name: slatewise-tls
          secret: {secretName: slatewise-tls}
