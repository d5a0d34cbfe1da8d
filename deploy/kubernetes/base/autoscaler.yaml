apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: jitserve
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: jitserve
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # With a very small model, the one thread that speaks HTTP is full at half of two cores.
    # Heavier models use both, and can take a target of 70.
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 40
