apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: eks-steward-node-remover
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete] }
  - { apiGroups: [""], resources: [pods], verbs: [list, delete] }
  - { apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: eks-steward-node-remover
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: eks-steward-node-remover }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "eks-steward:node-remover" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: eks-steward-node-remover
  namespace: kube-node-lease
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: eks-steward-node-remover
  namespace: kube-node-lease
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: eks-steward-node-remover }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "eks-steward:node-remover" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: eks-steward-node-remover
  namespace: default
rules:
  # Kubernetes keeps the Events of Nodes in this namespace.
  - { apiGroups: [""], resources: [events], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: eks-steward-node-remover
  namespace: default
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: eks-steward-node-remover }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "eks-steward:node-remover" }
