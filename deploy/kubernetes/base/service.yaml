apiVersion: v1
kind: Service
metadata:
  name: jitserve
spec:
  ports:
    - name: http
      port: 8000
      targetPort: http
      appProtocol: http
