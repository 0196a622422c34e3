# A team's existing scorer, with Slatewise in each of its pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - scorer.yaml
components:
  - ../../components/sidecar
images:
  - {name: slatewise, newName: registry.example.com/slatewise}
