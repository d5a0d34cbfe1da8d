apiVersion: apps/v1
kind: Deployment
metadata:
  name: jitserve
spec:
  template:
    spec:
      # Name a serviceAccountName that may list and read the bucket, or put AWS_ACCESS_KEY_ID and
      # AWS_SECRET_ACCESS_KEY into the Secret "jitserve", with AWS_ENDPOINT_URL if it is not at AWS.
      containers:
        - name: jitserve
          args: [serve, "s3://YOUR-BUCKET/models", --watch] # Or gs://.
      volumes:
        # Downloads go here too. Leave room for all that is below the path, and for an update.
        - name: compile-cache
          emptyDir: {sizeLimit: 24Gi}
