# Serves gRPC over TLS, only to callers with a certificate from your CA. Needs the Secret slatewise-tls
# with tls.crt, tls.key and ca.crt, as cert-manager writes it. A renewal needs no restart.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: server.yaml
    target: {kind: Deployment, labelSelector: slatewise/role=server}
