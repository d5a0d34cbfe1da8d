# Serves the examples. ../with-models shows how to serve your own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - autoscaler.yaml
labels:
  - pairs:
      app.kubernetes.io/name: jitserve
    includeSelectors: true
