apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        slatewise/role: sidecar
    spec:
      initContainers:
        - name: slatewise
          # A native sidecar: ready before the scorer starts, and stopped only after it has ended.
          restartPolicy: Always
          image: slatewise:0.1.0
          args: [serve]
          env:
            - {name: SLATEWISE_CONFIG, value: /etc/slatewise/config/config.yaml}
            # Only the scorer calls, but probes and Prometheus dial the pod's address.
            - {name: SLATEWISE_HOST, value: 127.0.0.1}
            - {name: SLATEWISE_ADMIN_HOST, value: 0.0.0.0}
            # Unless these are set here, a Service called slatewise or slatewise-admin sets them to URLs.
            - {name: SLATEWISE_PORT, value: "50051"}
            - {name: SLATEWISE_ADMIN_PORT, value: "9464"}
            - {name: SLATEWISE_WORKERS, value: "3"}
            - {name: SLATEWISE_MAX_QUEUE, value: "64"}
            - {name: SLATEWISE_SHUTDOWN_DELAY, value: "0"}
            - {name: SLATEWISE_SHUTDOWN_GRACE, value: "2"}
          ports:
            - {name: slatewise-admin, containerPort: 9464}
          startupProbe:
            httpGet: {path: /readyz, port: slatewise-admin}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: slatewise-admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: slatewise-admin}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 384Mi}
            limits: {memory: 4352Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: slatewise-config, mountPath: /etc/slatewise/config, readOnly: true}
            - {name: slatewise-kernels, mountPath: /var/cache/slatewise}
      volumes:
        - name: slatewise-config
          configMap: {name: slatewise-config}
        - name: slatewise-kernels
          emptyDir: {sizeLimit: 128Mi}
