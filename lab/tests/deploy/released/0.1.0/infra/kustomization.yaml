# kubectl apply -k infra
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: { app.kubernetes.io/part-of: eks-steward }
resources:
  - namespace.yaml
  - secret-types.yaml
  - rbac/node-remover.yaml
  - rbac/token-refresher.yaml
  - rbac/node-drainer.yaml
  - rbac/readers.yaml
