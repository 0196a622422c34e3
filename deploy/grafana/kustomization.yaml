apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: slatewise-dashboard
    files: [slatewise.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
