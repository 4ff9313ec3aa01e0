AWSTemplateFormatVersion: "2010-09-09"
Description: Lets eks-steward into a further EKS cluster. Deploy it in the cluster's account and region.

Parameters:
  ClusterName:
    Description: Its authentication mode must be API or API_AND_CONFIG_MAP.
    Type: String
    AllowedPattern: "^[0-9A-Za-z][A-Za-z0-9_-]{0,99}$"
  RemoverRoleArn:
    Description: The role as which node-remover comes here, from the main stack or from account.yaml. Empty if unused.
    Type: String
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:iam::\\d{12}:role/\\S+)?$"
  RefresherRoleArn:
    Description: The role as which token-refresher comes here, from the main stack or from account.yaml. Empty if unused.
    Type: String
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:iam::\\d{12}:role/\\S+)?$"
  DrainerRoleArn:
    Description: The role as which node-drainer comes here, from the main stack or from account.yaml. Empty if unused.
    Type: String
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:iam::\\d{12}:role/\\S+)?$"
  HealerRoleArn:
    Description: The role as which node-healer comes here, from the main stack or from account.yaml. Empty if unused.
    Type: String
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:iam::\\d{12}:role/\\S+)?$"
  ReaderRoleArn:
    Description: The role whose token is published. Empty if unused.
    Type: String
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:iam::\\d{12}:role/\\S+)?$"

Conditions:
  HasRemover: !Not [!Equals [!Ref RemoverRoleArn, ""]]
  HasRefresher: !Not [!Equals [!Ref RefresherRoleArn, ""]]
  HasDrainer: !Not [!Equals [!Ref DrainerRoleArn, ""]]
  HasHealer: !Not [!Equals [!Ref HealerRoleArn, ""]]
  HasReader: !Not [!Equals [!Ref ReaderRoleArn, ""]]

Resources:
  RemoverEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasRemover
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !Ref RemoverRoleArn
      KubernetesGroups: [eks-steward:node-remover]

  RefresherEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasRefresher
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !Ref RefresherRoleArn
      KubernetesGroups: [eks-steward:token-refresher]

  DrainerEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasDrainer
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !Ref DrainerRoleArn
      KubernetesGroups: [eks-steward:node-drainer]

  HealerEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasHealer
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !Ref HealerRoleArn
      KubernetesGroups: [eks-steward:node-healer]

  ReaderEntry:
    Type: AWS::EKS::AccessEntry
    Condition: HasReader
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !Ref ReaderRoleArn
      KubernetesGroups: [eks-steward:readers]
