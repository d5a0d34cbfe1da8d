# Answers everyone who can reach the Service, and needs no Secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../with-models # Or any other folder here.
patches:
  - path: no-keys.yaml
