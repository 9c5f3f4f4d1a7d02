apiVersion: v1
kind: Service
metadata:
  name: dumpline-redis
spec:
  selector:
    app.kubernetes.io/name: dumpline-redis
  ports:
    - name: redis
      port: 6379
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: dumpline-redis
spec:
  serviceName: dumpline-redis
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: dumpline-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dumpline-redis
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:8
          command: [redis-server]
          args:
            [--dir, /data, --requirepass, $(REDISCLI_AUTH), --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, noeviction]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef:
                  name: dumpline
                  key: REDIS_PASSWORD
          ports:
            - name: redis
              containerPort: 6379
          readinessProbe:
            exec:
              command: [redis-cli, -e, ping]
            periodSeconds: 5
          resources:
            requests:
              cpu: 250m
              memory: 1Gi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 8Gi
