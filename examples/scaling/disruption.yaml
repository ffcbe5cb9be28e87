apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sealpipe
spec:
  maxUnavailable: 1
  # All replicas are unready while Kafka or Redis is down, which must not stop a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: sealpipe
