# Answers at /v2/models/handwriting/infer and /v1/models/handwriting:predict.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: handwriting
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10
    # serviceAccountName: models # An account that may read the bucket.
    model:
      runtime: jitserve
      modelFormat:
        name: paddle
      protocolVersion: v2
      # One model's folder, with or without version folders. gs:// and pvc:// work too.
      storageUri: s3://YOUR-BUCKET/models/digits
