# Needs DUMPLINE_TOKEN in the Secret `dumpline`, and the ConfigMap of workers.yaml.
apiVersion: v1
kind: Service
metadata:
  name: dumpline-server
spec:
  selector:
    app.kubernetes.io/name: dumpline-server
  ports:
    - name: http
      port: 8470
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dumpline-server
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: dumpline-server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dumpline-server
    spec:
      automountServiceAccountToken: false
      # A Service named dumpline-something would otherwise set DUMPLINE_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: registry.example.org/dumpline:latest
          command: [dumpline, serve, --host, 0.0.0.0, --port, "8470"]
          envFrom:
            - configMapRef:
                name: dumpline
            - secretRef:
                name: dumpline
          env:
            - name: DUMPLINE_BROKER
              value: redis://:$(REDIS_PASSWORD)@dumpline-redis:6379/0
          ports:
            - name: http
              containerPort: 8470
          readinessProbe:
            httpGet:
              path: /api/v1/health
              port: http
            timeoutSeconds: 5
          livenessProbe:
            httpGet:
              path: /api/v1/health
              port: http
            timeoutSeconds: 5
            initialDelaySeconds: 30
            periodSeconds: 20
          resources:
            requests:
              cpu: 500m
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
