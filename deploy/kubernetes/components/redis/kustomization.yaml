# Runs one Redis and makes it the default policy's catalog. Needs a Secret:
#   kubectl create secret generic slatewise-redis --from-literal=password="$(openssl rand -hex 24)"
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - stateful-set.yaml
  - service.yaml
  - ingress-policy.yaml
  - egress-policy.yaml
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
