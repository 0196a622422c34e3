apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: slatewise-redis
spec:
  serviceName: slatewise-redis
  selector:
    matchLabels:
      app.kubernetes.io/name: slatewise-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: slatewise-redis
    spec:
      automountServiceAccountToken: false
      securityContext:
        fsGroup: 999
      containers:
        - name: redis
          image: redis:7.2.11-alpine
          command: [redis-server]
          # When it is full, writes fail. Evicted items would lose their vectors, and hard rules leave them out.
          args:
            - --dir
            - /data
            - --appendonly
            - "yes"
            - --maxmemory
            - 1gb
            - --maxmemory-policy
            - noeviction
            - --requirepass
            - $(REDIS_PASSWORD)
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: slatewise-redis, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
          # Rewriting the append-only file can take as much again as `maxmemory`.
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            runAsGroup: 999
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
