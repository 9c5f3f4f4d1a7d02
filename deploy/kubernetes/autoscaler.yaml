# One worker for every 20 waiting jobs. The metric comes from prometheus-adapter, set up with
# deploy/prometheus/adapter-values.yaml. One worker always stays, since workers serve the metric.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: dumpline-worker
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: dumpline-worker
  minReplicas: 1
  maxReplicas: 32
  metrics:
    - type: External
      external:
        metric:
          name: dumpline_waiting_jobs
        target:
          type: AverageValue
          averageValue: "20"
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 300
