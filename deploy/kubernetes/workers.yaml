# Needs the Secret `dumpline`, which docs/deploy.md shows how to make.
apiVersion: v1
kind: ConfigMap
metadata:
  name: dumpline
data:
  DUMPLINE_STORE: s3://your-bucket/dumpline
  DUMPLINE_CONCURRENCY: "2"
  DUMPLINE_METRICS_HOST: 0.0.0.0
  DUMPLINE_METRICS_PORT: "9464"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dumpline-worker
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: dumpline-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dumpline-worker
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      # A Service named dumpline-something would otherwise set DUMPLINE_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: registry.example.org/dumpline:latest
          command: [dumpline, worker]
          envFrom:
            - configMapRef:
                name: dumpline
            - secretRef:
                name: dumpline
          env:
            - name: DUMPLINE_BROKER
              value: redis://:$(REDIS_PASSWORD)@dumpline-redis:6379/0
          ports:
            - name: metrics
              containerPort: 9464
          # Not the metrics themselves: a worker rides out an outage of Redis, and must not be restarted for it.
          livenessProbe:
            tcpSocket:
              port: metrics
            initialDelaySeconds: 30
            periodSeconds: 20
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
