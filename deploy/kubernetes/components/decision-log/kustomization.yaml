# Records every slate, with its user's key, in the folder `log` of a volume that all replicas share.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - claim.yaml
patches:
  - path: server.yaml
    target: {kind: Deployment, labelSelector: slatewise/role=server}
  - path: sidecar.yaml
    target: {kind: Deployment, labelSelector: slatewise/role=sidecar}
