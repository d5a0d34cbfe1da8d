apiVersion: apps/v1
kind: Deployment
metadata:
  name: jitserve
spec:
  template:
    spec:
      containers:
        - name: jitserve
          args: [serve, /models, --watch]
          volumeMounts:
            - name: models
              mountPath: /models
              readOnly: true
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: models # Pods on several nodes need ReadOnlyMany or ReadWriteMany.
            readOnly: true
