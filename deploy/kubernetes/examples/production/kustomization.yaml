# A shared service with a file catalog, mutual TLS and monitoring.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: recommendations
resources:
  - ../../base
components:
  - ../../components/catalog
  - ../../components/mtls
  - ../../components/monitoring
images:
  - {name: slatewise, newName: registry.example.com/slatewise}
configMapGenerator:
  - name: slatewise-config
    behavior: replace
    files: [config.yaml]
    options:
      disableNameSuffixHash: true
