# Mounts a shared volume, read-only, and makes its folder `items` the default policy's catalog.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - claim.yaml
configMapGenerator:
  - name: slatewise-config
    behavior: replace
    files: [config.yaml]
    options:
      disableNameSuffixHash: true
patches:
  - path: server.yaml
    target: {kind: Deployment, labelSelector: slatewise/role=server}
  - path: sidecar.yaml
    target: {kind: Deployment, labelSelector: slatewise/role=sidecar}
