apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ibwatch
spec:
  # The rules know the instances as the job `ibwatch`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [ibwatch, ibwatch-follower]}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
