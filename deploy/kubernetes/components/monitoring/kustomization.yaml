# Scraping, alerts and the dashboard. Needs the Prometheus Operator's CRDs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pod-monitor.yaml
  - prometheus-rule.yaml
  - ../../../grafana
patches:
  # kube-prometheus-stack reads only monitors and rules that name its Helm release.
  - target: {group: monitoring.coreos.com, name: slatewise}
    patch: |-
      - op: add
        path: /metadata/labels
        value: {release: kube-prometheus-stack}
