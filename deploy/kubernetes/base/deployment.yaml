apiVersion: apps/v1
kind: Deployment
metadata:
  name: slatewise
  labels:
    slatewise/role: server
spec:
  # No `replicas`: the autoscaler owns that number, and each apply would reset it.
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels:
      slatewise/role: server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: slatewise
        slatewise/role: server
    spec:
      automountServiceAccountToken: false
      # A Service called slatewise-admin, say, would set SLATEWISE_ADMIN_PORT to a URL.
      enableServiceLinks: false
      # Longer than the shutdown delay and the shutdown grace together.
      terminationGracePeriodSeconds: 90
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              slatewise/role: server
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              slatewise/role: server
      containers:
        - name: slatewise
          image: slatewise:0.1.0
          args: [serve]
          env:
            - {name: SLATEWISE_CONFIG, value: /etc/slatewise/config/config.yaml}
            - {name: SLATEWISE_HOST, value: 0.0.0.0}
            - {name: SLATEWISE_WORKERS, value: "3"}
            - {name: SLATEWISE_MAX_QUEUE, value: "64"}
            # Serve until every client has found the new pods. A gRPC client looks up DNS when a connection
            # ages out (33 s at most), and the cluster's DNS may give an answer that is 30 s old.
            - {name: SLATEWISE_SHUTDOWN_DELAY, value: "65"}
            - {name: SLATEWISE_SHUTDOWN_GRACE, value: "15"}
            - {name: SLATEWISE_MAX_CONNECTION_AGE, value: "30"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: slatewise-admin, containerPort: 9464}
          # This allows time to read a large snapshot, or to compile on a CPU too old for the image's kernels.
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
          # See Sizing in docs/deployment.md. No CPU limit: throttling stalls calls for milliseconds.
          resources:
            requests: {cpu: "1", memory: 384Mi}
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
            # Mount the whole folder, because a subPath mount would never see an edit.
            - {name: slatewise-config, mountPath: /etc/slatewise/config, readOnly: true}
            - {name: slatewise-kernels, mountPath: /var/cache/slatewise}
      volumes:
        - name: slatewise-config
          configMap: {name: slatewise-config}
        - name: slatewise-kernels
          emptyDir: {sizeLimit: 128Mi}
