# Optional, and not part of `kubectl apply -k infra`. It lets the default reader's token read most things in every
# namespace, pod logs and ConfigMaps included, but no Secrets. See docs/security.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: eks-steward-readers
  labels: { app.kubernetes.io/part-of: eks-steward }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "eks-steward:readers" }
