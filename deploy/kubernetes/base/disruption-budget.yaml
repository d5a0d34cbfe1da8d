apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: jitserve
spec:
  maxUnavailable: 1
  # A pod whose model cannot load must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: jitserve
