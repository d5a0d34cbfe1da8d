# Serves the model folders in a bucket, and follows changes to them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - name: jitserve
    newName: jitserve # Where you pushed it.
    newTag: 0.1.0
patches:
  - path: bucket.yaml
