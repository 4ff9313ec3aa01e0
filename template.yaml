AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: eks-steward removes the Nodes of dead instances, publishes cluster credentials, and can drain and heal Nodes.

Parameters:
  ClusterName:
    Description: An EKS cluster in this account and region. May be empty if the config lists the clusters.
    Type: String
    Default: ""
    AllowedPattern: "^([0-9A-Za-z][A-Za-z0-9_-]{0,99})?$"
    ConstraintDescription: must be one cluster's name; list further clusters in Config or ConfigParameter
  DryRun:
    Description: With true, the Node functions only report, and lift their own earlier marks. Tokens are published either way.
    Type: String
    AllowedValues: ["true", "false"]
  CreateAccessEntries:
    Description: Map the roles in ClusterName. Choose false if its authentication mode is CONFIG_MAP (aws-auth alone).
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  EnableNodeRemover:
    Description: Remove the Nodes of dead instances.
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  EnableTokenRefresher:
    Description: Publish cluster credentials.
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
  EnableNodeDrainer:
    Description: Drain Nodes on Spot warnings and Auto Scaling hooks, and ahead of EC2's maintenance.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  EnableNodeHealer:
    Description: Stop or terminate instances that hang. Read docs/heal.md first.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  AlarmTopicArn:
    Description: >-
      An SNS topic for the alarms. Without one they notify nobody. Nor do they if it is encrypted with alias/aws/sns, which
      CloudWatch may not use: see docs/monitoring.md#alarms
    Type: String
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:sns:[a-z0-9-]+:\\d{12}:[\\w-]+)?$"
    ConstraintDescription: must be an SNS topic's ARN
  AlarmsByCluster:
    Description: Add alarms that name their cluster. With auto, a stack gets them if it has a config and is in a commercial region.
    Type: String
    Default: auto
    AllowedValues: [auto, "true", "false"]
  EnableNotifications:
    Description: Put an event on the default bus for each change, and for each thing that newly needs a person.
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  NotificationTopicArn:
    Description: An SNS topic that gets those events, for e-mail or chat. See docs/monitoring.md#notifications for its policy.
    Type: String
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:sns:[a-z0-9-]+:\\d{12}:[\\w-]+)?$"
    ConstraintDescription: must be an SNS topic's ARN
  Config:
    Description: A short YAML or JSON config document. See docs/configuration.md.
    Type: String
    Default: ""
    MaxLength: 3000
    ConstraintDescription: must fit Lambda's 4 KB of variables; put a longer one in ConfigParameter
  ConfigParameter:
    Description: Instead of Config, the Parameter Store parameter that holds it, like /eks-steward/config.
    Type: String
    Default: ""
    AllowedPattern: "^(/[\\w./-]+)?$"
    ConstraintDescription: must be a parameter's name that starts with /
  AccessRoleArns:
    Description: The roles that the config names under `clusters`, separated by commas. Takes * in a role's name.
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:iam::\\d{12}:role/\\S+)?$"
    ConstraintDescription: must be IAM roles' ARNs
  TokenRoleArns:
    Description: The roles that the config names under `tokens`, separated by commas.
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:iam::\\d{12}:role/\\S+)?$"
    ConstraintDescription: must be IAM roles' ARNs
  KubeconfigSecretArns:
    Description: The secrets that hold the kubeconfigs of self-managed clusters, separated by commas.
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:secretsmanager:\\S+)?$"
    ConstraintDescription: must be Secrets Manager ARNs
  KmsKeyArns:
    Description: Your own KMS keys that protect the config parameter, kubeconfigs or tokens, separated by commas.
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:kms:[a-z0-9-]+:\\d{12}:key/\\S+)?$"
    ConstraintDescription: must be KMS keys' ARNs, not aliases
  SecretNamePrefix:
    Description: token-refresher may write only the Secrets Manager secrets whose names start with this.
    Type: String
    Default: eks-steward/
    AllowedPattern: "^[\\w/+=.@-]+$"
    ConstraintDescription: must be the start of a secret's name
  MemberAccounts:
    Description: Other accounts that may forward their events here, separated by commas.
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "^(\\d{12})?$"
    ConstraintDescription: must be 12-digit account IDs
  OrganizationId:
    Description: Instead of MemberAccounts, an organization all of whose accounts may forward their events here.
    Type: String
    Default: ""
    AllowedPattern: "^(o-[a-z0-9]{10,32})?$"
    ConstraintDescription: must be an organization's ID, like o-a1b2c3d4e5
  PermissionsBoundaryArn:
    Description: A permissions boundary for the stack's roles.
    Type: String
    Default: ""
    AllowedPattern: "^(arn:aws[a-z-]*:iam::(\\d{12}|aws):policy/\\S+)?$"
    ConstraintDescription: must be an IAM policy's ARN
  RolePath:
    Description: The IAM path of the stack's roles and managed policy. Changing it replaces them.
    Type: String
    Default: /
    AllowedPattern: "^(/[\\w+=,.@-]+)*/$"
    MaxLength: 512
    ConstraintDescription: must begin and end with /, like /platform/
  SubnetIds:
    Description: For a private cluster, the private subnets in which the functions run, separated by commas.
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "^(subnet-[0-9a-f]+)?$"
    ConstraintDescription: must be subnet IDs
  SecurityGroupIds:
    Description: With SubnetIds, security groups that may reach port 443 of the control plane and of AWS's APIs.
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: "^(sg-[0-9a-f]+)?$"
    ConstraintDescription: must be security group IDs
  Architecture:
    Description: Only x86_64 is tested. For arm64, give the same value to sam build.
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
  MaxConcurrency:
    Description: How many batches of events the remover and the drainer each handle at once. 3 fits a new account's limit of 10.
    Type: Number
    Default: 3
    MinValue: 2
    MaxValue: 50
  LogLevel:
    Description: No level logs a token.
    Type: String
    Default: info
    AllowedValues: [error, warn, info, debug]
  LogRetentionDays:
    Description: How long logs are kept.
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 3653]

Rules:
  SomeCluster:
    Assertions:
      - AssertDescription: Give ClusterName, Config or ConfigParameter.
        Assert: !Not [!And [!Equals [!Ref ClusterName, ""], !Equals [!Ref Config, ""], !Equals [!Ref ConfigParameter, ""]]]
  OneConfig:
    Assertions:
      - AssertDescription: Give Config or ConfigParameter, not both.
        Assert: !Or [!Equals [!Ref Config, ""], !Equals [!Ref ConfigParameter, ""]]
  HealerNeedsRemover:
    RuleCondition: !Equals [!Ref EnableNodeHealer, "true"]
    Assertions:
      - AssertDescription: EnableNodeHealer needs EnableNodeRemover, which frees the pods of a machine that is off.
        Assert: !Equals [!Ref EnableNodeRemover, "true"]
  TopicNeedsNotifications:
    RuleCondition: !Not [!Equals [!Ref NotificationTopicArn, ""]]
    Assertions:
      - AssertDescription: NotificationTopicArn needs EnableNotifications.
        Assert: !Equals [!Ref EnableNotifications, "true"]
  WholeVpc:
    RuleCondition: !Not [!Contains [!Ref SubnetIds, ""]]
    Assertions:
      - AssertDescription: SubnetIds needs SecurityGroupIds.
        Assert: !Not [!Contains [!Ref SecurityGroupIds, ""]]

Conditions:
  HasRemover: !Equals [!Ref EnableNodeRemover, "true"]
  HasRefresher: !Equals [!Ref EnableTokenRefresher, "true"]
  HasDrainer: !Equals [!Ref EnableNodeDrainer, "true"]
  HasHealer: !Equals [!Ref EnableNodeHealer, "true"]
  HasQueues: !Or [!Condition HasRemover, !Condition HasDrainer]
  HasEntries: !And [!Equals [!Ref CreateAccessEntries, "true"], !Not [!Equals [!Ref ClusterName, ""]]]
  MapsRemover: !And [!Condition HasEntries, !Condition HasRemover]
  MapsRefresher: !And [!Condition HasEntries, !Condition HasRefresher]
  MapsDrainer: !And [!Condition HasEntries, !Condition HasDrainer]
  MapsHealer: !And [!Condition HasEntries, !Condition HasHealer]
  HasConfigParameter: !Not [!Equals [!Ref ConfigParameter, ""]]
  HasConfig: !Or [!Condition HasConfigParameter, !Not [!Equals [!Ref Config, ""]]]
  HasAccessRoles: !Not [!Equals [!Join ["", !Ref AccessRoleArns], ""]]
  HasTokenRoles: !Not [!Equals [!Join ["", !Ref TokenRoleArns], ""]]
  HasKubeconfigs: !Not [!Equals [!Join ["", !Ref KubeconfigSecretArns], ""]]
  HasKeys: !Not [!Equals [!Join ["", !Ref KmsKeyArns], ""]]
  HasMembers: !Not [!Equals [!Join ["", !Ref MemberAccounts], ""]]
  HasOrganization: !Not [!Equals [!Ref OrganizationId, ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  # An existing role has no Path, and setting one could replace it.
  HasPath: !Not [!Equals [!Ref RolePath, /]]
  HasVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  HasTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  # AWS doesn't list the regions that have query alarms, so `auto` assumes only commercial ones.
  HasClusterAlarms: !Or
    - !Equals [!Ref AlarmsByCluster, "true"]
    - !And [!Equals [!Ref AlarmsByCluster, auto], !Condition HasConfig, !Equals [!Ref AWS::Partition, aws]]
  HasNotifications: !Equals [!Ref EnableNotifications, "true"]
  HasNotificationTopic: !Not [!Equals [!Ref NotificationTopicArn, ""]]

Globals:
  Function:
    CodeUri: .
    Handler: bootstrap
    Runtime: provided.al2023
    Architectures: [!Ref Architecture]
    # For the CPU that comes with it: even a thousand clusters need under 200 MB.
    MemorySize: 512
    Timeout: 120
    LoggingConfig:
      LogGroup: !Ref Logs
    VpcConfig:
      SubnetIds: !If [HasVpc, !Ref SubnetIds, []]
      SecurityGroupIds: !If [HasVpc, !Ref SecurityGroupIds, []]
    Environment:
      Variables:
        CLUSTERS: !Ref ClusterName
        CONFIG: !If [HasConfigParameter, !Sub "ssm:${ConfigParameter}", !Ref Config]
        # Every function gets it, so that all judge a config alike.
        TOKEN_ROLE_ARN: !If [HasRefresher, !GetAtt ReaderRole.Arn, ""]
        # The eks-steward command finds the functions by this and their FUNCTION.
        STACK: !Sub ${AWS::AccountId}/${AWS::Region}/${AWS::StackName}
        RUST_LOG: !Ref LogLevel
        NOTIFICATIONS: !If [HasNotifications, !Sub "/eks-steward/${AWS::StackName}/notified", ""]
        CLUSTER_METRICS: !If [HasClusterAlarms, "true", "false"]
        ALARM_TOPIC: !If [HasTopic, "true", "false"]
        NOTIFICATION_TOPIC: !If [HasNotificationTopic, "true", "false"]

Resources:
  # What the functions share

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  CommonPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What every eks-steward function needs
      Path: !If [HasPath, !Ref RolePath, !Ref AWS::NoValue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn
          - Effect: Allow
            Action: eks:DescribeCluster
            Resource: !If
              - HasConfig
              - !Sub arn:${AWS::Partition}:eks:*:${AWS::AccountId}:cluster/*
              - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          - !If
            - HasConfig
            - { Effect: Allow, Action: eks:ListClusters, Resource: "*" }
            - !Ref AWS::NoValue
          - !If
            - HasConfigParameter
            - Effect: Allow
              Action: ssm:GetParameter
              Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter${ConfigParameter}
            - !Ref AWS::NoValue
          - !If
            - HasAccessRoles
            - { Effect: Allow, Action: sts:AssumeRole, Resource: !Ref AccessRoleArns }
            - !Ref AWS::NoValue
          - !If
            - HasKubeconfigs
            - { Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref KubeconfigSecretArns }
            - !Ref AWS::NoValue
          - !If
            - HasKeys
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !Ref KmsKeyArns
              Condition:
                StringLike: { kms:ViaService: [secretsmanager.*, ssm.*] }
            - !Ref AWS::NoValue
          - !If
            - HasNotifications
            - Effect: Allow
              Action: events:PutEvents
              Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
              Condition:
                StringEquals: { events:source: eks-steward }
            - !Ref AWS::NoValue
          - !If
            - HasNotifications
            - Effect: Allow
              Action: [ssm:GetParameter, ssm:PutParameter]
              Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/eks-steward/${AWS::StackName}/notified/*
            - !Ref AWS::NoValue
          # Lambda itself uses these to attach a function to the VPC. The function's code may not.
          - !If
            - HasVpc
            - Effect: Allow
              Action:
                - ec2:AssignPrivateIpAddresses
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"
              Condition:
                "Null": { lambda:SourceFunctionArn: "true" }
            - !Ref AWS::NoValue

  DeadLetters:
    Type: AWS::SQS::Queue
    Condition: HasQueues
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  MemberEvents:
    Type: AWS::Events::EventBusPolicy
    Condition: HasMembers
    Properties:
      StatementId: !Select [2, !Split [/, !Ref AWS::StackId]]
      Statement:
        Effect: Allow
        Principal: { AWS: !Ref MemberAccounts }
        Action: events:PutEvents
        Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
        Condition:
          ForAllValues:StringEquals: { events:source: [aws.ec2, aws.autoscaling] }

  OrganizationEvents:
    Type: AWS::Events::EventBusPolicy
    Condition: HasOrganization
    Properties:
      StatementId: !Join [-, [!Select [2, !Split [/, !Ref AWS::StackId]], organization]]
      Statement:
        Effect: Allow
        Principal: "*"
        Action: events:PutEvents
        Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
        Condition:
          StringEquals: { aws:PrincipalOrgID: !Ref OrganizationId }
          ForAllValues:StringEquals: { events:source: [aws.ec2, aws.autoscaling] }

  # node-remover

  NodeRemover:
    Type: AWS::Serverless::Function
    Condition: HasRemover
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: node-remover }
    Properties:
      Description: Removes the Kubernetes Node of a dead EC2 instance, freeing its volumes first
      Role: !GetAtt RemoverRole.Arn
      Environment:
        Variables:
          FUNCTION: node-remover
          QUEUE_ARN: !GetAtt RemoverQueue.Arn
          DRY_RUN: !Ref DryRun
      # The next sweep is the retry.
      EventInvokeConfig: { MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 300 }
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt RemoverQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: !Ref MaxConcurrency }
        Sweep:
          Type: Schedule
          Properties: { Schedule: rate(5 minutes), Input: '{"action":"sweep"}' }

  RemoverRole:
    Type: AWS::IAM::Role
    Condition: HasRemover
    Properties:
      Path: !If [HasPath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: sts:AssumeRole }]
      ManagedPolicyArns: [!Ref CommonPolicy]
      Policies:
        - PolicyName: node-remover
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - { Effect: Allow, Action: ec2:DescribeInstances, Resource: "*" }
              # For `check`, to follow the events of other regions and accounts.
              - !If
                - HasConfig
                - { Effect: Allow, Action: events:ListRuleNamesByTarget, Resource: "*" }
                - !Ref AWS::NoValue
              - !If
                - HasConfig
                - Effect: Allow
                  Action: events:DescribeRule
                  Resource: !Sub arn:${AWS::Partition}:events:*:${AWS::AccountId}:rule/*
                - !Ref AWS::NoValue
              - !If
                - HasAccessRoles
                - Effect: Allow
                  Action: events:DescribeEventBus
                  Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt RemoverQueue.Arn
              # To follow a dead machine's pods until they are back.
              - { Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt RemoverQueue.Arn }

  RemoverEntry:
    Type: AWS::EKS::AccessEntry
    Condition: MapsRemover
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt RemoverRole.Arn
      KubernetesGroups: [eks-steward:node-remover]

  RemoverRule:
    Type: AWS::Events::Rule
    Condition: HasRemover
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
      Targets: [{ Id: queue, Arn: !GetAtt RemoverQueue.Arn }]

  RemoverQueue:
    Type: AWS::SQS::Queue
    Condition: HasRemover
    Properties:
      # Only a killed function waits this long. Otherwise it says when each message is to come back.
      VisibilityTimeout: 180
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        # Waiting for EC2, a webhook or a volume uses receives too.
        maxReceiveCount: 350

  RemoverQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: HasRemover
    Properties:
      Queues: [!Ref RemoverQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: !GetAtt RemoverQueue.Arn
            Condition:
              ArnEquals: { aws:SourceArn: !GetAtt RemoverRule.Arn }

  # token-refresher

  TokenRefresher:
    Type: AWS::Serverless::Function
    Condition: HasRefresher
    DependsOn: RefresherPolicy
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: token-refresher }
    Properties:
      Description: Keeps working cluster credentials in Secrets Manager and Kubernetes Secrets
      Role: !GetAtt RefresherRole.Arn
      Environment:
        Variables:
          FUNCTION: token-refresher
      # A run ends before the next begins, and the next is the retry.
      Timeout: 55
      EventInvokeConfig: { MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60 }
      Events:
        Refresh:
          Type: Schedule
          Properties: { Schedule: rate(1 minute), Input: '{"action":"refresh"}' }

  RefresherRole:
    Type: AWS::IAM::Role
    Condition: HasRefresher
    Properties:
      Path: !If [HasPath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: sts:AssumeRole }]
      ManagedPolicyArns: [!Ref CommonPolicy]

  # Apart from its role, because that and the reader role name each other.
  RefresherPolicy:
    Type: AWS::IAM::RolePolicy
    Condition: HasRefresher
    Properties:
      RoleName: !Ref RefresherRole
      PolicyName: token-refresher
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: sts:AssumeRole, Resource: !GetAtt ReaderRole.Arn }
          - !If
            - HasTokenRoles
            - { Effect: Allow, Action: sts:AssumeRole, Resource: !Ref TokenRoleArns }
            - !Ref AWS::NoValue
          - Effect: Allow
            Action:
              - secretsmanager:CreateSecret
              - secretsmanager:DescribeSecret
              - secretsmanager:GetSecretValue
              - secretsmanager:PutSecretValue
              - secretsmanager:TagResource
            Resource: !Sub arn:${AWS::Partition}:secretsmanager:*:${AWS::AccountId}:secret:${SecretNamePrefix}*
          - !If
            - HasKeys
            - Effect: Allow
              Action: kms:GenerateDataKey
              Resource: !Ref KmsKeyArns
              Condition:
                StringLike: { kms:ViaService: secretsmanager.* }
            - !Ref AWS::NoValue

  RefresherEntry:
    Type: AWS::EKS::AccessEntry
    Condition: MapsRefresher
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt RefresherRole.Arn
      KubernetesGroups: [eks-steward:token-refresher]

  ReaderRole:
    Type: AWS::IAM::Role
    Condition: HasRefresher
    Properties:
      Description: The identity of the published token. It has no IAM rights.
      Path: !If [HasPath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { AWS: !GetAtt RefresherRole.Arn }, Action: sts:AssumeRole }]

  ReaderEntry:
    Type: AWS::EKS::AccessEntry
    Condition: MapsRefresher
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt ReaderRole.Arn
      KubernetesGroups: [eks-steward:readers]

  # node-drainer

  NodeDrainer:
    Type: AWS::Serverless::Function
    Condition: HasDrainer
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: node-drainer }
    Properties:
      Description: Drains a Kubernetes Node before its EC2 instance goes
      Role: !GetAtt DrainerRole.Arn
      Environment:
        Variables:
          FUNCTION: node-drainer
          DRY_RUN: !Ref DryRun
      # The next sweep is the retry.
      EventInvokeConfig: { MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 300 }
      Events:
        Sweep:
          Type: Schedule
          Properties: { Schedule: rate(5 minutes), Input: '{"action":"sweep"}' }
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt DrainerQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: { MaximumConcurrency: !Ref MaxConcurrency }

  DrainerRole:
    Type: AWS::IAM::Role
    Condition: HasDrainer
    Properties:
      Path: !If [HasPath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: sts:AssumeRole }]
      ManagedPolicyArns: [!Ref CommonPolicy]
      Policies:
        - PolicyName: node-drainer
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - { Effect: Allow, Action: [ec2:DescribeInstances, ec2:DescribeInstanceStatus], Resource: "*" }
              - Effect: Allow
                Action: [autoscaling:CompleteLifecycleAction, autoscaling:RecordLifecycleActionHeartbeat]
                Resource: !Sub arn:${AWS::Partition}:autoscaling:*:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
              - { Effect: Allow, Action: autoscaling:DescribeLifecycleHooks, Resource: "*" }
              # For `check`, to follow the events of other regions and accounts.
              - !If
                - HasConfig
                - { Effect: Allow, Action: events:ListRuleNamesByTarget, Resource: "*" }
                - !Ref AWS::NoValue
              - !If
                - HasConfig
                - Effect: Allow
                  Action: events:DescribeRule
                  Resource: !Sub arn:${AWS::Partition}:events:*:${AWS::AccountId}:rule/*
                - !Ref AWS::NoValue
              - !If
                - HasAccessRoles
                - Effect: Allow
                  Action: events:DescribeEventBus
                  Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
                - !Ref AWS::NoValue
              - Effect: Allow
                Action: [sqs:ChangeMessageVisibility, sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt DrainerQueue.Arn

  DrainerEntry:
    Type: AWS::EKS::AccessEntry
    Condition: MapsDrainer
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt DrainerRole.Arn
      KubernetesGroups: [eks-steward:node-drainer]

  DrainerRule:
    Type: AWS::Events::Rule
    Condition: HasDrainer
    Properties:
      EventPattern:
        source: [aws.ec2, aws.autoscaling]
        $or:
          - detail-type:
              - EC2 Spot Instance Interruption Warning
              - EC2 Instance Rebalance Recommendation
              - EC2 Instance-terminate Lifecycle Action
          - detail-type: [EC2 Instance Launch Successful]
            detail: { Origin: [WarmPool] }
          # Without the remover, the drainer must lift its own cordon from an instance that starts again.
          - !If
            - HasRemover
            - !Ref AWS::NoValue
            - detail-type: [EC2 Instance State-change Notification]
              detail: { state: [running] }
      Targets: [{ Id: queue, Arn: !GetAtt DrainerQueue.Arn }]

  DrainerQueue:
    Type: AWS::SQS::Queue
    Condition: HasDrainer
    Properties:
      VisibilityTimeout: 180
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        # Each pass of a drain is a receive.
        maxReceiveCount: 1000

  DrainerQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: HasDrainer
    Properties:
      Queues: [!Ref DrainerQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: !GetAtt DrainerQueue.Arn
            Condition:
              ArnEquals: { aws:SourceArn: !GetAtt DrainerRule.Arn }

  # node-healer

  NodeHealer:
    Type: AWS::Serverless::Function
    Condition: HasHealer
    Metadata:
      BuildMethod: rust-cargolambda
      BuildProperties: { Binary: node-healer }
    Properties:
      Description: Switches off an EC2 instance that hangs, so that its pods and volumes can move
      Role: !GetAtt HealerRole.Arn
      Environment:
        Variables:
          FUNCTION: node-healer
          DRY_RUN: !Ref DryRun
      # A run that is waiting for a machine stays until the next has begun. Its budget allows for two minutes at most.
      Timeout: 90
      EventInvokeConfig: { MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60 }
      Events:
        Heal:
          Type: Schedule
          Properties: { Schedule: rate(1 minute), Input: '{"action":"heal"}' }

  HealerRole:
    Type: AWS::IAM::Role
    Condition: HasHealer
    Properties:
      Path: !If [HasPath, !Ref RolePath, !Ref AWS::NoValue]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: lambda.amazonaws.com }, Action: sts:AssumeRole }]
      ManagedPolicyArns: [!Ref CommonPolicy]
      Policies:
        - PolicyName: node-healer
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - { Effect: Allow, Action: [ec2:DescribeInstances, ec2:DescribeInstanceStatus], Resource: "*" }
              # For EKS clusters. heal-self-managed.yaml grants the same for any other.
              - Effect: Allow
                Action: [ec2:DescribeInstanceAttribute, ec2:StopInstances, ec2:TerminateInstances]
                Resource: !If
                  - HasConfig
                  - !Sub arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringLike: { aws:ResourceTag/aws:eks:cluster-name: !If [HasConfig, "*", !Ref ClusterName] }
        # EKS writes that tag on whichever instance a Node names, so a launcher's tag is needed too. One of those has the
        # cluster's name in its key, where IAM takes no wildcard: hence text, and only for a stack with one cluster.
        - !If
          - HasConfig
          - !Ref AWS::NoValue
          - PolicyName: launcher-tag
            PolicyDocument: !Sub |
              {
                "Version": "2012-10-17",
                "Statement": [{
                  "Effect": "Deny",
                  "Action": ["ec2:StopInstances", "ec2:TerminateInstances"],
                  "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
                  "Condition": {
                    "Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "true"},
                    "StringNotEquals": {
                      "aws:ResourceTag/eks:cluster-name": "${ClusterName}",
                      "aws:ResourceTag/eks:eks-cluster-name": "${ClusterName}"
                    }
                  }
                }]
              }

  HealerEntry:
    Type: AWS::EKS::AccessEntry
    Condition: MapsHealer
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt HealerRole.Arn
      KubernetesGroups: [eks-steward:node-healer]

  # Notifications. Each function notes in its parameter what it has told. They are here to be deleted with the stack.

  RemoverNotified:
    Type: AWS::SSM::Parameter
    Condition: HasNotifications
    Properties:
      Name: !Sub /eks-steward/${AWS::StackName}/notified/node-remover
      Type: String
      Value: '{"format":"v1"}'

  RefresherNotified:
    Type: AWS::SSM::Parameter
    Condition: HasNotifications
    Properties:
      Name: !Sub /eks-steward/${AWS::StackName}/notified/token-refresher
      Type: String
      Value: '{"format":"v1"}'

  DrainerNotified:
    Type: AWS::SSM::Parameter
    Condition: HasNotifications
    Properties:
      Name: !Sub /eks-steward/${AWS::StackName}/notified/node-drainer
      Type: String
      Value: '{"format":"v1"}'

  HealerNotified:
    Type: AWS::SSM::Parameter
    Condition: HasNotifications
    Properties:
      Name: !Sub /eks-steward/${AWS::StackName}/notified/node-healer
      Type: String
      Value: '{"format":"v1"}'

  # The topic's policy is left to its owner, since an AWS::SNS::TopicPolicy would replace all of it.
  NotificationRule:
    Type: AWS::Events::Rule
    Condition: HasNotificationTopic
    Properties:
      EventPattern:
        source: [eks-steward]
        detail:
          stack: [!Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}"]
      Targets:
        - Id: topic
          Arn: !Ref NotificationTopicArn
          # AWS's chat integration takes only this form. EventBridge escapes nothing, and these two fields need none.
          InputTransformer:
            InputPathsMap: { title: $.detail.title, description: $.detail.description }
            InputTemplate: |
              {"content": {
              "title": "<title>",
              "description": "<description>"
              }, "source": "custom", "version": "1.0"}

  # Alarms
  #
  # Silence is reported on the change to "insufficient data". Treating it as a breach would fire at every first deploy.
  # A new alarm starts in that state, so only its errors reveal a function that has never reported.

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasQueues
    Properties:
      AlarmDescription: An event could not be handled, and is in the dead-letter queue. See docs/runbook.md#deadlettersalarm
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{ Name: QueueName, Value: !GetAtt DeadLetters.QueueName }]
      Statistic: Maximum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  TokenExpiryAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRefresher
    Properties:
      AlarmDescription: A published token is about to expire, or token-refresher has stopped reporting. See docs/runbook.md#tokenexpiryalarm
      Namespace: eks-steward
      MetricName: TokenValiditySeconds
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Minimum
      ComparisonOperator: LessThanThreshold
      Threshold: 270
      Period: 60
      EvaluationPeriods: 2
      # CloudWatch looks back further than these periods before it calls data missing, so a
      # stopped refresher may be reported after a role's token has expired.
      TreatMissingData: missing
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      InsufficientDataActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  SweepAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRemover
    Properties:
      AlarmDescription: The sweep is failing, or has stopped reporting. See docs/runbook.md#sweepalarm
      Namespace: eks-steward
      MetricName: SweepFailed
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Maximum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 3
      DatapointsToAlarm: 2
      TreatMissingData: missing
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      InsufficientDataActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  UnreachableAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A cluster cannot be reached, or refuses a login. See docs/runbook.md#unreachablealarm
      Namespace: eks-steward
      MetricName: ClustersUnreachable
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 3
      DatapointsToAlarm: 2
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  NodeHeldAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRemover
    Properties:
      AlarmDescription: Another machine seems to be using a dead machine's Node. See docs/runbook.md#nodeheldalarm
      Namespace: eks-steward
      MetricName: NodesHeld
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 600
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  NodeStuckAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasQueues
    Properties:
      AlarmDescription: A Node, one of its pods or a volume could not be cleared, and needs a person. See docs/runbook.md#nodestuckalarm
      Namespace: eks-steward
      MetricName: NodesStuck
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 600
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  PodNotBackAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRemover
    Properties:
      AlarmDescription: A pod with a claim has not come back after its machine died. See docs/runbook.md#podnotbackalarm
      Namespace: eks-steward
      MetricName: PodsNotBack
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 600
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  NodeSilentAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRemover
    Properties:
      AlarmDescription: A Node has been silent for five minutes while EC2 says that its machine runs. See docs/runbook.md#nodesilentalarm
      Namespace: eks-steward
      MetricName: NodesSilent
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 600
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ZoneDarkAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRemover
    Properties:
      AlarmDescription: Most of a cluster's Nodes in one zone are silent. See docs/runbook.md#zonedarkalarm
      Namespace: eks-steward
      MetricName: ZonesDark
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 600
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  HealAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHealer
    Properties:
      AlarmDescription: node-healer is failing, or has stopped reporting. See docs/runbook.md#healalarm
      Namespace: eks-steward
      MetricName: HealFailed
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Maximum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      TreatMissingData: missing
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      InsufficientDataActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  SwitchedOffAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHealer
    Properties:
      AlarmDescription: node-healer has switched off a hung machine. See docs/runbook.md#switchedoffalarm
      Namespace: eks-steward
      MetricName: MachinesSwitchedOff
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 60
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  HeldBackAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHealer
    Properties:
      AlarmDescription: A guard keeps node-healer from switching off a silent machine. See docs/runbook.md#heldbackalarm
      Namespace: eks-steward
      MetricName: HealsHeldBack
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  StillStoppingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHealer
    Properties:
      AlarmDescription: A machine that node-healer switched off is still not off. See docs/runbook.md#stillstoppingalarm
      Namespace: eks-steward
      MetricName: MachinesStillStopping
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DrainTimedOutAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDrainer
    Properties:
      AlarmDescription: A Node was not drained in time. See docs/runbook.md#draintimedoutalarm
      Namespace: eks-steward
      MetricName: DrainsTimedOut
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ConfigAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The config is bad, and a function that needs the faulty part may be doing nothing. See docs/runbook.md#configalarm
      Namespace: eks-steward
      MetricName: ConfigErrors
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 600
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  MessagesAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasQueues
    Properties:
      AlarmDescription: Events keep failing and being retried. See docs/runbook.md#messagesalarm
      Namespace: eks-steward
      MetricName: MessagesFailed
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  RemoverErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRemover
    Properties:
      AlarmDescription: node-remover keeps failing. See docs/runbook.md#function-errors
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref NodeRemover }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 3
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  RefresherErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasRefresher
    Properties:
      AlarmDescription: token-refresher keeps failing. See docs/runbook.md#function-errors
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref TokenRefresher }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 3
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DrainerErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasDrainer
    Properties:
      AlarmDescription: node-drainer keeps failing. See docs/runbook.md#function-errors
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref NodeDrainer }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 3
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  HealerErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasHealer
    Properties:
      AlarmDescription: node-healer keeps failing. See docs/runbook.md#function-errors
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref NodeHealer }]
      Statistic: Sum
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      Period: 300
      EvaluationPeriods: 3
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  NotificationsAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotifications
    Properties:
      AlarmDescription: Notifications keep failing. The work goes on. See docs/runbook.md#notificationsalarm
      Namespace: eks-steward
      MetricName: NotificationsFailed
      Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      Statistic: Sum
      Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 3
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  NotificationTopicAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasNotificationTopic
    Properties:
      AlarmDescription: EventBridge could not publish a notification to the topic. Check the topic's policy. See docs/runbook.md#notificationtopicalarm
      Namespace: AWS/Events
      MetricName: FailedInvocations
      Dimensions: [{ Name: RuleName, Value: !Ref NotificationRule }]
      Statistic: Sum
      Period: 300
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  # Each series of a query with GROUP BY fires and resolves on its own, so one cluster can't hide another.
  # CloudWatch allows 200 query alarms in a region, and keeps at most 100 series of each in ALARM.

  ClusterFailingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasClusterAlarms
    Properties:
      AlarmDescription: Work on this cluster keeps failing. See docs/runbook.md#clusterfailingalarm
      Metrics:
        - Id: trouble
          ReturnData: true
          Period: 300
          Expression: !Sub >-
            SELECT MAX(ClusterTrouble) FROM SCHEMA("eks-steward", "Cluster", "Stack", "Trouble")
            WHERE "Stack" = '${AWS::AccountId}/${AWS::Region}/${AWS::StackName}'
            AND "Trouble" = 'failing'
            GROUP BY "Cluster" ORDER BY MAX() DESC
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 3
      DatapointsToAlarm: 2
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ClusterAttentionAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasClusterAlarms
    Properties:
      AlarmDescription: A Node, a pod, a machine or a token of this cluster needs a person. See docs/runbook.md#clusterattentionalarm
      Metrics:
        - Id: trouble
          ReturnData: true
          Period: 600
          Expression: !Sub >-
            SELECT MAX(ClusterTrouble) FROM SCHEMA("eks-steward", "Cluster", "Stack", "Trouble")
            WHERE "Stack" = '${AWS::AccountId}/${AWS::Region}/${AWS::StackName}'
            AND "Trouble" != 'failing' AND "Trouble" != 'not-onboarded'
            GROUP BY "Cluster", "Trouble" ORDER BY MAX() DESC
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  NotOnboardedAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasConfig
    Properties:
      AlarmDescription: A cluster has the config's tags, but refuses our login. Give it access entries and RBAC, or take its tag off. See docs/runbook.md#notonboardedalarm
      Metrics:
        - !If
          - HasClusterAlarms
          - Id: trouble
            ReturnData: true
            Period: 300
            Expression: !Sub >-
              SELECT MAX(ClusterTrouble) FROM SCHEMA("eks-steward", "Cluster", "Stack", "Trouble")
              WHERE "Stack" = '${AWS::AccountId}/${AWS::Region}/${AWS::StackName}'
              AND "Trouble" = 'not-onboarded'
              GROUP BY "Cluster" ORDER BY MAX() DESC
          - Id: trouble
            ReturnData: true
            MetricStat:
              Period: 300
              Stat: Sum
              Metric:
                Namespace: eks-steward
                MetricName: ClustersNotOnboarded
                Dimensions: [{ Name: Stack, Value: !Sub "${AWS::AccountId}/${AWS::Region}/${AWS::StackName}" }]
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      EvaluationPeriods: 3
      DatapointsToAlarm: 2
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardBody: !Sub
        - |
          {"widgets": [
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Least token validity", "region": "${AWS::Region}", "stat": "Minimum", "period": 60, "metrics": [
                ["eks-steward", "TokenValiditySeconds", "Stack", "${Stack}"]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Nodes and pods", "region": "${AWS::Region}", "stat": "Sum", "period": 60, "metrics": [
                ["eks-steward", "NodesCordoned", "Stack", "${Stack}"],
                ["eks-steward", "NodesDrained", "Stack", "${Stack}"],
                ["eks-steward", "NodesFenced", "Stack", "${Stack}"],
                ["eks-steward", "NodesRemoved", "Stack", "${Stack}"],
                ["eks-steward", "NodesRestored", "Stack", "${Stack}"],
                ["eks-steward", "PodsDeleted", "Stack", "${Stack}"],
                ["eks-steward", "PodsEvicted", "Stack", "${Stack}"],
                ["eks-steward", "RacesLost", "Stack", "${Stack}"]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Trouble", "region": "${AWS::Region}", "stat": "Sum", "period": 60, "metrics": [
                ["eks-steward", "ClustersNotOnboarded", "Stack", "${Stack}"],
                ["eks-steward", "ClustersUnreachable", "Stack", "${Stack}"],
                ["eks-steward", "ConfigErrors", "Stack", "${Stack}"],
                ["eks-steward", "DrainsTimedOut", "Stack", "${Stack}"],
                ["eks-steward", "MessagesFailed", "Stack", "${Stack}"],
                ["eks-steward", "NodesHeld", "Stack", "${Stack}"],
                ["eks-steward", "NodesStuck", "Stack", "${Stack}"],
                ["eks-steward", "NotificationsFailed", "Stack", "${Stack}"],
                ["eks-steward", "PodsNotBack", "Stack", "${Stack}"],
                ["eks-steward", "SweepFailed", "Stack", "${Stack}"]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Slowest recovery", "region": "${AWS::Region}", "stat": "Maximum", "period": 60, "metrics": [
                ["eks-steward", "RecoverySeconds", "Stack", "${Stack}"]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Silent machines", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
                ["eks-steward", "NodesSilent", "Stack", "${Stack}"],
                ["eks-steward", "ZonesDark", "Stack", "${Stack}"]]}},
            {"type": "metric", "width": 8, "height": 6, "properties": {
              "title": "Healing", "region": "${AWS::Region}", "stat": "Sum", "period": 60, "metrics": [
                ["eks-steward", "HealFailed", "Stack", "${Stack}"],
                ["eks-steward", "HealsHeldBack", "Stack", "${Stack}"],
                ["eks-steward", "MachinesStillStopping", "Stack", "${Stack}"],
                ["eks-steward", "MachinesSwitchedOff", "Stack", "${Stack}"]]}},
            {"type": "log", "width": 24, "height": 12, "properties": {
              "title": "What was done, and why", "region": "${AWS::Region}",
              "query": "SOURCE '${Logs}' | filter ispresent(reason) and message != 'no-node' and message != 'received' | fields @timestamp, message, cluster, node, pod, destination, reason | sort @timestamp desc | limit 100"}}
          ]}
        - Stack: !Sub ${AWS::AccountId}/${AWS::Region}/${AWS::StackName}

Outputs:
  RemoverRoleArn:
    Description: Map it to the group eks-steward:node-remover in each cluster.
    Condition: HasRemover
    Value: !GetAtt RemoverRole.Arn
  RefresherRoleArn:
    Description: Map it to the group eks-steward:token-refresher in each cluster.
    Condition: HasRefresher
    Value: !GetAtt RefresherRole.Arn
  ReaderRoleArn:
    Description: The role whose token is published. Map it to the group eks-steward:readers in each cluster.
    Condition: HasRefresher
    Value: !GetAtt ReaderRole.Arn
  DrainerRoleArn:
    Description: Map it to the group eks-steward:node-drainer in each cluster.
    Condition: HasDrainer
    Value: !GetAtt DrainerRole.Arn
  HealerRoleArn:
    Description: Map it to the group eks-steward:node-healer in each cluster.
    Condition: HasHealer
    Value: !GetAtt HealerRole.Arn
  EventBusArn:
    Description: Where other accounts and regions forward their events.
    Value: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
  DeadLettersArn:
    Description: The dead-letter queue.
    Condition: HasQueues
    Value: !GetAtt DeadLetters.Arn
  LogGroup:
    Description: The log group of all the functions.
    Value: !Ref Logs
