# ../with-models on one GPU a pod, with the image built with VARIANT=gpu.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../with-models
patches:
  - path: gpu.yaml
