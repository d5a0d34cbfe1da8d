# ../with-models on one GPU a pod, with the image built with DEVICES=cuda:0.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../with-models
patches:
  - path: gpu.yaml
