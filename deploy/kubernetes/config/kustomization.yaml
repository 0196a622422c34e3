apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: slatewise-config
    files: [config.yaml]
    options:
      # With a stable name, running servers reload an edit in place and nothing restarts.
      disableNameSuffixHash: true
