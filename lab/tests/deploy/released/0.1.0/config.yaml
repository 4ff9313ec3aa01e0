nodes:
  stopped: fence
  volumeWait: 2m
drain:
  deadline: 30m
tokens:
  - clusters: [prod]
  - clusters: [prod]
    serviceAccount: { namespace: argocd, name: manager, lifetime: 24h }
    to:
      - kubernetes: { namespace: argocd, name: "cluster-{cluster}", format: argocd }
      - secretsManager: { name: "eks-steward/{cluster}/ci", tags: { team: platform } }
