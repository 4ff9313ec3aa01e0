# yaml-language-server: $schema=config.schema.json
clusters:
  - name: hub
  - name: prod

tokens:
  # The default token, in its two default places. Without this entry it would lapse.
  - {}

  # Argo CD drops its cache of a cluster whenever the token changes, so it gets one that lasts a day.
  - clusters: [prod]
    serviceAccount: { namespace: argocd, name: manager, lifetime: 24h }
    to:
      - kubernetes:
          cluster: hub
          namespace: argocd
          name: "cluster-{cluster}"
          format: argocd
          clusterName: "{cluster}-{region}"
          # For an ApplicationSet to select by.
          labels: { region: "{region}", env: "{tag:Environment}" }

  # CI has its own ServiceAccount, since Argo CD's is usually an administrator.
  - clusters: [prod]
    serviceAccount: { namespace: ci, name: deployer }
    to:
      - secretsManager: { name: "eks-steward/{cluster}/ci", tags: { team: platform } }

  - clusters: [prod]
    role: arn:aws:iam::123456789012:role/deployer
    to:
      - kubernetes: { cluster: hub, namespace: flux-system, name: "{cluster}", format: flux }
      - kubernetes: { cluster: hub, namespace: clusters, format: clusterApi }
      - kubernetes: { cluster: hub, namespace: tools, name: "{cluster}", format: tokenFile }
