# Adds Slatewise, on localhost:50051, to each Deployment labelled `slatewise/role: sidecar`.
# Use it in place of the base, and list it before the other components.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../../config
patches:
  - path: sidecar.yaml
    target: {kind: Deployment, labelSelector: slatewise/role=sidecar}
