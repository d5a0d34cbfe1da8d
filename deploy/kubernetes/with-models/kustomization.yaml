# Serves the model folders in the claim named "models", and follows changes to them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
images:
  - name: jitserve
    newName: jitserve # Where you pushed it.
    newTag: 0.1.0
patches:
  - path: models.yaml
