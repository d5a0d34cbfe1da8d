apiVersion: apps/v1
kind: Deployment
metadata:
  name: jitserve
spec:
  template:
    spec:
      containers:
        - name: jitserve
          env:
            - name: JITSERVE_API_KEYS
              $patch: delete
          envFrom: null
