apiVersion: apps/v1
kind: Deployment
metadata:
  name: jitserve
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: jitserve
          image: jitserve:0.1.0-gpu # Where you pushed it.
          resources:
            requests: {memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: "1"}
