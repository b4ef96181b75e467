AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: millrace moves records between S3 and Kafka exactly once. docs/deploy.md explains this stack.

# The linter splits the empty default of Brokers, which the rules keep from reaching the mapping.
Metadata: {cfn-lint: {config: {ignore_checks: [W1033]}}}

Parameters:
  # The cluster
  MskCluster:
    Type: String
    Default: ""
    AllowedPattern: (arn:[a-z-]+:kafka:[a-z0-9-]+:\d+:cluster/.+)?
    Description: An MSK cluster's ARN. For any other cluster, give Brokers instead.
  Brokers:
    Type: String
    Default: ""
    AllowedPattern: ([^\s:,]+:\d+(,[^\s:,]+:\d+)*)?
    Description: host:port,host:port
  Auth:
    Type: String
    Default: iam
    AllowedValues: [iam, scram, plain, tls, none]
    Description: How to sign in to the cluster.
  Secret:
    Type: String
    Default: ""
    AllowedPattern: (arn:[a-z-]+:secretsmanager:.+)?
    Description: The full ARN of the secret with username and password or, for tls, certificate and privateKey.
  Subnet1:
    Type: String
    Default: ""
    AllowedPattern: (subnet-[0-9a-f]+)?
    Description: A private subnet that reaches the brokers and S3. Leave it empty for public brokers.
  Subnet2:
    Type: String
    Default: ""
    AllowedPattern: (subnet-[0-9a-f]+)?
    Description: A second one, in another zone.
  SecurityGroup:
    Type: String
    Default: ""
    AllowedPattern: (sg-[0-9a-f]+)?
    Description: A security group that the brokers let in.

  # The jobs
  Bucket:
    Type: String
    Default: ""
    AllowedPattern: ([a-z0-9][a-z0-9.-]{2,62})?
    Description: The name of an existing bucket in this region. Leave it empty for a new one.
  FanTopic:
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9._-]{0,180}"
    Description: Turns fan on. The topic that gets the records of each file below FanPrefix.
  FanPrefix:
    Type: String
    Default: incoming/
    AllowedPattern: ([A-Za-z0-9._-]+/)*
    ConstraintDescription: must be a folder, such as incoming/
  RollTopic:
    Type: String
    Default: ""
    AllowedPattern: \S*
    Description: Turns roll on. The topic to write to S3, several with commas between, or a ^pattern.
  RollPrefix:
    Type: String
    Default: archive/
    AllowedPattern: ([A-Za-z0-9._=-]+/)+
    ConstraintDescription: must be a folder, such as archive/
  RollLayout:
    Type: String
    Default: "%Y-%m-%d/"
    Description: The key template below RollPrefix.
  TimeZone:
    Type: String
    Default: UTC
    Description: The IANA zone of the folders' dates, and of roll's midnight.
  BundlePrefix:
    Type: String
    Default: ""
    AllowedPattern: ([A-Za-z0-9._-]+/)*
    ConstraintDescription: must be a folder, such as small/
    Description: Turns bundle on. The folder whose files are merged, and then deleted.
  AlarmEmail:
    Type: String
    Default: ""
    Description: Where alarms are sent, once the address has confirmed it.
  Settings:
    Type: String
    Default: ""
    Description: Any other settings, as in fan.key=user.id;roll.codec=zstd. No secrets.

  # Seldom needed
  CaSecret:
    Type: String
    Default: ""
    AllowedPattern: (arn:[a-z-]+:secretsmanager:.+)?
    Description: The full ARN of the secret with the certificate of the brokers' private authority.
  KmsKey:
    Type: String
    Default: ""
    AllowedPattern: (arn:[a-z-]+:kms:[a-z0-9-]+:\d+:key/.+)?
    Description: The ARN of your key that encrypts the existing buckets, or is to encrypt the new one.
  FanTrigger:
    Type: String
    Default: mapping
    AllowedValues: [mapping, schedule]
    Description: With schedule, fan has no Kafka mapping and runs every minute.
  PiecesPrefix:
    Type: String
    Default: ""
    AllowedPattern: ([A-Za-z0-9._=-]+/)*
    Description: The folder for pieces, if Settings has split.lines or split.size.
  RollBucket:
    Type: String
    Default: ""
    AllowedPattern: ([a-z0-9][a-z0-9.-]{2,62})?
    Description: An existing bucket for roll, in place of Bucket.
  RollEveryMinutes:
    Type: String
    Default: "5"
    AllowedValues: ["1", "5", "15"]
  RollTable:
    Type: String
    Default: ""
    AllowedPattern: ([^.\s]+\.[^.\s]+)?
    Description: The Glue table, as database.table, that gets roll's folders as partitions.
  BundleToPrefix:
    Type: String
    Default: bundles/
    AllowedPattern: ([A-Za-z0-9._=-]+/)+
    Description: The folder for bundles. If it is below FanPrefix, fan delivers them.
  BundleLayout:
    Type: String
    Default: "%Y/%m/%d/"
    Description: The key template below BundleToPrefix.
  BundleMoveWithin:
    Type: String
    Default: ""
    AllowedPattern: ([a-z0-9][a-z0-9.-]{2,62}/([A-Za-z0-9._=-]+/)*)?
    Description: Where manifests may move files, as bucket/folder/, if Settings has bundle.replace.
  StateBucket:
    Type: String
    Default: ""
    AllowedPattern: ([a-z0-9][a-z0-9.-]{2,62})?
    Description: An existing bucket for _millrace/, the state, in place of the one with each job's data.
  MemoryMb:
    Type: Number
    Default: 512
    MinValue: 256
    MaxValue: 10240
    Description: For each function. 1769 buys a whole core.
  ExtraPolicy:
    Type: String
    Default: ""
    AllowedPattern: (arn:[a-z-]+:iam::.+)?
    Description: The ARN of a managed policy to add to each function's role.

Rules:
  SomeJob:
    Assertions:
      - AssertDescription: Give FanTopic, RollTopic or BundlePrefix.
        Assert: !Not
          - !And [!Equals [!Ref FanTopic, ""], !Equals [!Ref RollTopic, ""], !Equals [!Ref BundlePrefix, ""]]
  OneCluster:
    RuleCondition: !Not [!And [!Equals [!Ref FanTopic, ""], !Equals [!Ref RollTopic, ""]]]
    Assertions:
      - AssertDescription: fan and roll need MskCluster or Brokers.
        Assert: !Not [!And [!Equals [!Ref MskCluster, ""], !Equals [!Ref Brokers, ""]]]
      - AssertDescription: Give MskCluster or Brokers, not both.
        Assert: !Or [!Equals [!Ref MskCluster, ""], !Equals [!Ref Brokers, ""]]
      - AssertDescription: Auth iam needs MskCluster. With Brokers, choose scram, plain, tls or none.
        Assert: !Not [!And [!Equals [!Ref MskCluster, ""], !Equals [!Ref Auth, iam]]]
      - AssertDescription: MskCluster needs Subnet1 and SecurityGroup.
        Assert: !Or [!Equals [!Ref MskCluster, ""], !Not [!Equals [!Ref Subnet1, ""]]]
  WholeNetwork:
    RuleCondition: !Not
      - !And [!Equals [!Ref Subnet1, ""], !Equals [!Ref Subnet2, ""], !Equals [!Ref SecurityGroup, ""]]
    Assertions:
      - AssertDescription: A VPC needs both Subnet1 and SecurityGroup.
        Assert: !Not [!Or [!Equals [!Ref Subnet1, ""], !Equals [!Ref SecurityGroup, ""]]]
  StateRaisesNoEvents:
    RuleCondition: !Equals [!Ref FanPrefix, ""]
    Assertions:
      - AssertDescription: A new bucket needs a FanPrefix, or each write of the state would raise an event.
        Assert: !Not [!And [!Equals [!Ref Bucket, ""], !Equals [!Ref StateBucket, ""]]]

Mappings:
  # Minutes between runs. A run ends before the next begins.
  Every:
    "1": {Rate: rate(1 minute), Timeout: 58}
    "5": {Rate: rate(5 minutes), Timeout: 290}
    "15": {Rate: rate(15 minutes), Timeout: 890}

Conditions:
  FanOn: !Not [!Equals [!Ref FanTopic, ""]]
  RollOn: !Not [!Equals [!Ref RollTopic, ""]]
  BundleOn: !Not [!Equals [!Ref BundlePrefix, ""]]
  KafkaOn: !Or [!Condition FanOn, !Condition RollOn]
  HasBucket: !Not [!Equals [!Ref Bucket, ""]]
  HasRollBucket: !Not [!Equals [!Ref RollBucket, ""]]
  HasStateBucket: !Not [!Equals [!Ref StateBucket, ""]]
  MakesBucket: !And
    - !Not [!Condition HasBucket]
    - !Or [!Condition FanOn, !Condition BundleOn, !Not [!Condition HasRollBucket]]
  FanOnExistingBucket: !And [!Condition FanOn, !Condition HasBucket]
  BundleOnExistingBucket: !And [!Condition BundleOn, !Condition HasBucket]
  FansWholeBucket: !Equals [!Ref FanPrefix, ""]
  HasMapping: !And [!Condition FanOn, !Equals [!Ref FanTrigger, mapping]]
  Cuts: !And [!Condition FanOn, !Not [!Equals [!Ref PiecesPrefix, ""]]]
  Moves: !Not [!Equals [!Ref BundleMoveWithin, ""]]
  HasTable: !Not [!Equals [!Ref RollTable, ""]]
  IsMsk: !Not [!Equals [!Ref MskCluster, ""]]
  UsesIam: !And [!Condition IsMsk, !Equals [!Ref Auth, iam]]
  UsesScram: !Equals [!Ref Auth, scram]
  UsesPlain: !Equals [!Ref Auth, plain]
  HasSecret: !Not [!Equals [!Ref Secret, ""]]
  HasCaSecret: !Not [!Equals [!Ref CaSecret, ""]]
  HasAnySecret: !Or [!Condition HasSecret, !Condition HasCaSecret]
  InVpc: !And [!Not [!Equals [!Ref Subnet1, ""]], !Not [!Equals [!Ref SecurityGroup, ""]]]
  HasSubnet2: !Not [!Equals [!Ref Subnet2, ""]]
  MappingInVpc: !And [!Condition InVpc, !Not [!Condition IsMsk]]
  MappingInSubnet2: !And [!Condition MappingInVpc, !Condition HasSubnet2]
  MappingNeedsCa: !And [!Condition HasCaSecret, !Not [!Condition IsMsk]]
  MappingNeedsAccess: !Or [!Condition HasSecret, !Condition MappingInVpc, !Condition MappingNeedsCa]
  HasKey: !Not [!Equals [!Ref KmsKey, ""]]
  HasEmail: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasExtraPolicy: !Not [!Equals [!Ref ExtraPolicy, ""]]

Globals:
  Function:
    CodeUri: ..
    Handler: bootstrap
    Runtime: provided.al2023
    Architectures: [arm64]
    MemorySize: !Ref MemoryMb
    LoggingConfig: {LogGroup: !Ref Log}
    # Work comes from the state, so the next scheduled run does what a failed one left.
    EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 300}
    VpcConfig: !If
      - InVpc
      - SecurityGroupIds: [!Ref SecurityGroup]
        SubnetIds: [!Ref Subnet1, !If [HasSubnet2, !Ref Subnet2, !Ref AWS::NoValue]]
      - !Ref AWS::NoValue
    Environment:
      Variables:
        MILLRACE_BROKERS: !If [IsMsk, !Ref MskCluster, !Ref Brokers]
        MILLRACE_AUTH: !Ref Auth
        MILLRACE_SECRET: !Ref Secret
        MILLRACE_CA_SECRET: !Ref CaSecret
        MILLRACE_SETTINGS: !Ref Settings
        MILLRACE_STATE: !Sub s3://${State.Value}/_millrace/

Resources:
  # ---- Buckets. A template has no variables, so three SSM parameters hold the names.

  Data:
    Type: AWS::SSM::Parameter
    Properties:
      Type: String
      Description: The bucket of millrace's fan and bundle
      # Named before it exists, because its queues' policies have to come first.
      Value: !If
        - HasBucket
        - !Ref Bucket
        - !Join ["-", [millrace, !Select [2, !Split [/, !Ref AWS::StackId]]]]
  State:
    Type: AWS::SSM::Parameter
    Properties:
      Type: String
      Description: The bucket with the state of millrace's fan and bundle
      Value: !If [HasStateBucket, !Ref StateBucket, !GetAtt Data.Value]
  Archive:
    Type: AWS::SSM::Parameter
    Properties:
      Type: String
      Description: The bucket of millrace's roll
      Value: !If [HasRollBucket, !Ref RollBucket, !GetAtt Data.Value]

  NewBucket:
    Type: AWS::S3::Bucket
    Condition: MakesBucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !GetAtt Data.Value
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
      BucketEncryption: !If
        - HasKey
        - ServerSideEncryptionConfiguration:
            - BucketKeyEnabled: true
              ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKey}
        - !Ref AWS::NoValue
      LifecycleConfiguration:
        Rules:
          # Long, because a staged upload may be committed and waiting for the next run.
          - Id: staged-uploads
            Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 90}
      NotificationConfiguration:
        QueueConfigurations:
          - !If
            - FanOn
            - Event: s3:ObjectCreated:*
              Queue: !GetAtt FanQueue.Arn
              Filter: !If
                - FansWholeBucket
                - !Ref AWS::NoValue
                - S3Key: {Rules: [{Name: prefix, Value: !Ref FanPrefix}]}
            - !Ref AWS::NoValue
          - !If
            - BundleOn
            - Event: s3:ObjectCreated:*
              Queue: !GetAtt BundleQueue.Arn
              Filter: {S3Key: {Rules: [{Name: prefix, Value: !Ref BundlePrefix}]}}
            - !Ref AWS::NoValue
      # DependsOn cannot name a resource that may be off, but a reference orders them just as well.
      Tags:
        - {Key: "millrace:fan-queue-policy", Value: !If [FanOn, !Ref FanQueuePolicy, none]}
        - {Key: "millrace:bundle-queue-policy", Value: !If [BundleOn, !Ref BundleQueuePolicy, none]}

  # ---- What the functions share

  Log:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /millrace/${AWS::StackName}
      RetentionInDays: 30

  FunctionPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Log.Arn
          - !If
            - HasKey
            - Effect: Allow
              Action: [kms:Decrypt, kms:GenerateDataKey]
              Resource: !Ref KmsKey
              Condition: {StringLike: {"kms:ViaService": s3.*}}
            - !Ref AWS::NoValue
          - !If
            - InVpc
            - Effect: Allow
              Action:
                - ec2:AssignPrivateIpAddresses
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSecurityGroups
                - ec2:DescribeSubnets
                - ec2:DescribeVpcs
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"
            - !Ref AWS::NoValue
          # Those are for Lambda itself, not for the function's code.
          - !If
            - InVpc
            - Effect: Deny
              Action: ec2:*
              Resource: "*"
              Condition: {ArnLike: {"lambda:SourceFunctionArn": !Sub "arn:${AWS::Partition}:lambda:*:*:function:*"}}
            - !Ref AWS::NoValue

  ClusterPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: KafkaOn
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A policy cannot be empty. This is allowed to everyone anyway.
          - {Effect: Allow, Action: sts:GetCallerIdentity, Resource: "*"}
          - !If
            - IsMsk
            # AWS lists no resource type for this action.
            - {Effect: Allow, Action: kafka:GetBootstrapBrokers, Resource: "*"}
            - !Ref AWS::NoValue
          - !If
            - UsesIam
            - {Effect: Allow, Action: kafka-cluster:Connect, Resource: !Ref MskCluster}
            - !Ref AWS::NoValue
          - !If
            - HasSecret
            - Effect: Allow
              Action: [secretsmanager:GetSecretValue, secretsmanager:DescribeSecret]
              Resource: !Ref Secret
            - !Ref AWS::NoValue
          - !If
            - HasCaSecret
            - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref CaSecret}
            - !Ref AWS::NoValue
          - !If
            - HasAnySecret
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !Sub arn:${AWS::Partition}:kms:*:*:key/*
              Condition:
                StringLike: {"kms:ViaService": secretsmanager.*}
                StringEquals:
                  kms:EncryptionContext:SecretARN:
                    - !If [HasSecret, !Ref Secret, !Ref CaSecret]
                    - !If [HasCaSecret, !Ref CaSecret, !Ref Secret]
            - !Ref AWS::NoValue

  # ---- S3 to Kafka: a queue, split, the pointer topic, fan

  FanQueue:
    Type: AWS::SQS::Queue
    Condition: FanOn
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600
      # Six times split's timeout. With the count below, a notification is tried for six hours.
      VisibilityTimeout: 725
      RedrivePolicy: {deadLetterTargetArn: !GetAtt FailedNotifications.Arn, maxReceiveCount: 30}
  FailedNotifications:
    Type: AWS::SQS::Queue
    Condition: FanOn
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600
  FanQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: FanOn
    Properties:
      Queues: [!Ref FanQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: s3.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt FanQueue.Arn
            Condition:
              ArnEquals: {"aws:SourceArn": !Sub "arn:${AWS::Partition}:s3:::${Data.Value}"}
              StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}
          - !If
            - HasBucket
            - Effect: Allow
              Principal: {Service: events.amazonaws.com}
              Action: sqs:SendMessage
              Resource: !GetAtt FanQueue.Arn
              Condition: {ArnEquals: {"aws:SourceArn": !GetAtt FanRule.Arn}}
            - !Ref AWS::NoValue
  FanRule:
    Type: AWS::Events::Rule
    Condition: FanOnExistingBucket
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created]
        detail:
          bucket: {name: [!Ref Bucket]}
          object:
            key: [!If [FansWholeBucket, {anything-but: {prefix: _millrace/}}, {prefix: !Ref FanPrefix}]]
      Targets: [{Id: queue, Arn: !GetAtt FanQueue.Arn}]

  # What announcing an object takes. fan does that too, in a backfill.
  AnnouncePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: FanOn
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # On the whole bucket: otherwise S3 answers "denied" for a key that is only missing.
          - Effect: Allow
            Action: s3:ListBucket
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${Data.Value}
              - !Sub arn:${AWS::Partition}:s3:::${State.Value}
          - Effect: Allow
            Action: [s3:GetObject, s3:GetObjectVersion]
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${Data.Value}/${FanPrefix}*
              - !If [Cuts, !Sub "arn:${AWS::Partition}:s3:::${Data.Value}/${PiecesPrefix}*", !Ref AWS::NoValue]
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: !Sub arn:${AWS::Partition}:s3:::${State.Value}/_millrace/fan/${FanTopic}/*
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Sub arn:${AWS::Partition}:s3:::${State.Value}/_millrace/split/*
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
            Resource: !Sub arn:${AWS::Partition}:s3:::${State.Value}/_millrace/fan/_doctor+*
          - !If
            - UsesIam
            - {Effect: Allow, Action: kafka-cluster:WriteDataIdempotently, Resource: !Ref MskCluster}
            - !Ref AWS::NoValue
          - !If
            - UsesIam
            - Effect: Allow
              Action: [kafka-cluster:CreateTopic, kafka-cluster:DescribeTopic]
              Resource: !Join ["", [!Join [":topic/", !Split [":cluster/", !Ref MskCluster]], /, !Ref FanTopic]]
            - !Ref AWS::NoValue
          - !If
            - UsesIam
            - Effect: Allow
              Action: [kafka-cluster:CreateTopic, kafka-cluster:DescribeTopic, kafka-cluster:WriteData]
              Resource: !Split
                - ","
                - !Sub
                  - ${In}/${FanTopic}.pointers,${In}/${FanTopic}.cursors,${In}/${FanTopic}.dead-letters
                  - In: !Join [":topic/", !Split [":cluster/", !Ref MskCluster]]
            - !Ref AWS::NoValue
          - !If
            - UsesIam
            - Effect: Allow
              Action: [kafka-cluster:ReadData, kafka-cluster:AlterTopic]
              Resource: !Sub
                - ${In}/${FanTopic}.cursors
                - In: !Join [":topic/", !Split [":cluster/", !Ref MskCluster]]
            - !Ref AWS::NoValue

  SplitRole:
    Type: AWS::IAM::Role
    Condition: FanOn
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !Ref ClusterPolicy
        - !Ref AnnouncePolicy
        - !If [HasExtraPolicy, !Ref ExtraPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: split
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt FanQueue.Arn
              - !If
                - Cuts
                - Effect: Allow
                  Action: [s3:PutObject, s3:AbortMultipartUpload]
                  Resource:
                    - !Sub arn:${AWS::Partition}:s3:::${Data.Value}/${PiecesPrefix}*
                    - !Sub arn:${AWS::Partition}:s3:::${State.Value}/_millrace/split/*
                - !Ref AWS::NoValue
              - !If
                - Cuts
                - Effect: Allow
                  Action: s3:DeleteObject
                  Resource: !Sub arn:${AWS::Partition}:s3:::${State.Value}/_millrace/split/_doctor+*
                - !Ref AWS::NoValue
  Split:
    Type: AWS::Serverless::Function
    Condition: FanOn
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: millrace-split}}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-split
      Role: !GetAtt SplitRole.Arn
      Timeout: 120
      Environment:
        Variables:
          MILLRACE_SPLIT_SOURCE: !Sub s3://${Data.Value}/${FanPrefix}
          MILLRACE_SPLIT_TOPIC: !Ref FanTopic
          MILLRACE_SPLIT_TO: !If [Cuts, !Sub "s3://${Data.Value}/${PiecesPrefix}", ""]
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt FanQueue.Arn
            BatchSize: 500
            MaximumBatchingWindowInSeconds: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            # Each run opens connections, and IAM brokers take few new ones a second.
            ScalingConfig: {MaximumConcurrency: 4}

  FanRole:
    Type: AWS::IAM::Role
    Condition: FanOn
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !Ref ClusterPolicy
        - !Ref AnnouncePolicy
        - !If [HasExtraPolicy, !Ref ExtraPolicy, !Ref AWS::NoValue]
      Policies: !If
        - IsMsk
        - - PolicyName: fan
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                # For the mapping.
                - Effect: Allow
                  Action: [kafka:DescribeClusterV2, kafka:ListScramSecrets]
                  Resource: !Ref MskCluster
                - Effect: Allow
                  Action: kafka-cluster:DescribeClusterDynamicConfiguration
                  Resource: !Ref MskCluster
                - Effect: Allow
                  Action: [kafka-cluster:DescribeGroup, kafka-cluster:AlterGroup]
                  Resource: !Split
                    - ","
                    - !Sub
                      - ${In}/millrace.fan.${FanTopic},${In}/millrace.redrive.${FanTopic},${In}/millrace.wake.${FanTopic}
                      - In: !Join [":group/", !Split [":cluster/", !Ref MskCluster]]
                - Effect: Allow
                  Action: [kafka-cluster:DescribeTransactionalId, kafka-cluster:AlterTransactionalId]
                  Resource: !Sub
                    - ${In}/millrace.fan.${FanTopic}.*
                    - In: !Join [":transactional-id/", !Split [":cluster/", !Ref MskCluster]]
                - Effect: Allow
                  Action: [kafka-cluster:WriteData, kafka-cluster:DescribeTopicDynamicConfiguration]
                  Resource: !Sub
                    - ${In}/${FanTopic}
                    - In: !Join [":topic/", !Split [":cluster/", !Ref MskCluster]]
                - Effect: Allow
                  Action: [kafka-cluster:ReadData, kafka-cluster:DescribeTopicDynamicConfiguration]
                  Resource: !Split
                    - ","
                    - !Sub
                      - ${In}/${FanTopic}.pointers,${In}/${FanTopic}.cursors,${In}/${FanTopic}.dead-letters
                      - In: !Join [":topic/", !Split [":cluster/", !Ref MskCluster]]
        - !Ref AWS::NoValue
  Fan:
    Type: AWS::Serverless::Function
    Condition: FanOn
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: millrace-fan}}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-fan
      Role: !GetAtt FanRole.Arn
      # The most that a Kafka mapping allows.
      Timeout: 840
      Environment:
        Variables:
          MILLRACE_FAN_TOPIC: !Ref FanTopic
      Events:
        SafetyNet:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: !If [HasMapping, rate(5 minutes), rate(1 minute)]
            Input: "{}"
  # It has no destination for failures: with one, Lambda would give a batch up after ten tries.
  FanMapping:
    Type: AWS::Lambda::EventSourceMapping
    Condition: HasMapping
    DependsOn: FanReady
    Properties:
      FunctionName: !Ref Fan
      Topics: [!Sub "${FanTopic}.pointers"]
      StartingPosition: TRIM_HORIZON
      BatchSize: 1000
      EventSourceArn: !If [IsMsk, !Ref MskCluster, !Ref AWS::NoValue]
      AmazonManagedKafkaEventSourceConfig: !If
        - IsMsk
        - ConsumerGroupId: !Sub millrace.wake.${FanTopic}
        - !Ref AWS::NoValue
      SelfManagedEventSource: !If
        - IsMsk
        - !Ref AWS::NoValue
        - Endpoints: {KafkaBootstrapServers: !Split [",", !Ref Brokers]}
      SelfManagedKafkaEventSourceConfig: !If
        - IsMsk
        - !Ref AWS::NoValue
        - ConsumerGroupId: !Sub millrace.wake.${FanTopic}
      SourceAccessConfigurations: !If
        - MappingNeedsAccess
        - - !If
            - HasSecret
            - Type: !If [UsesScram, SASL_SCRAM_512_AUTH, !If [UsesPlain, BASIC_AUTH, CLIENT_CERTIFICATE_TLS_AUTH]]
              URI: !Ref Secret
            - !Ref AWS::NoValue
          - !If [MappingNeedsCa, {Type: SERVER_ROOT_CA_CERTIFICATE, URI: !Ref CaSecret}, !Ref AWS::NoValue]
          - !If [MappingInVpc, {Type: VPC_SUBNET, URI: !Sub "subnet:${Subnet1}"}, !Ref AWS::NoValue]
          - !If [MappingInSubnet2, {Type: VPC_SUBNET, URI: !Sub "subnet:${Subnet2}"}, !Ref AWS::NoValue]
          - !If
            - MappingInVpc
            - {Type: VPC_SECURITY_GROUP, URI: !Sub "security_group:${SecurityGroup}"}
            - !Ref AWS::NoValue
        - !Ref AWS::NoValue

  # ---- Kafka to S3: roll

  RollRole:
    Type: AWS::IAM::Role
    Condition: RollOn
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !Ref ClusterPolicy
        - !If [HasExtraPolicy, !Ref ExtraPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: roll
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:ListBucket
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Archive.Value}
                  - !If [HasStateBucket, !Sub "arn:${AWS::Partition}:s3:::${StateBucket}", !Ref AWS::NoValue]
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Archive.Value}/${RollPrefix}*
                  - !Sub
                    - arn:${AWS::Partition}:s3:::${In}/_millrace/roll/*
                    - In: !If [HasStateBucket, !Ref StateBucket, !GetAtt Archive.Value]
              - Effect: Allow
                Action: s3:DeleteObject
                Resource:
                  - !Sub
                    - arn:${AWS::Partition}:s3:::${In}/_millrace/roll/*.shelf
                    - In: !If [HasStateBucket, !Ref StateBucket, !GetAtt Archive.Value]
                  - !Sub
                    - arn:${AWS::Partition}:s3:::${In}/_millrace/roll/_doctor+*
                    - In: !If [HasStateBucket, !Ref StateBucket, !GetAtt Archive.Value]
              - !If
                - HasTable
                - Effect: Allow
                  Action: [glue:GetTable, glue:BatchCreatePartition]
                  Resource:
                    - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
                    - !Sub
                      - arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${Name}
                      - Name: !Select [0, !Split [., !Ref RollTable]]
                    - !Sub
                      - arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${Name}
                      - Name: !Join [/, !Split [., !Ref RollTable]]
                - !Ref AWS::NoValue
              - !If
                - UsesIam
                - Effect: Allow
                  Action:
                    - kafka-cluster:DescribeTopic
                    - kafka-cluster:DescribeTopicDynamicConfiguration
                    - kafka-cluster:ReadData
                  # An ARN for each topic of the list. Join takes no computed separator, so these name no
                  # cluster, but the role can connect to only one.
                  Resource: !Split
                    - ","
                    - !Sub
                      - arn:*:kafka:*:*:topic/*/${Topics}
                      - Topics: !Join [",arn:*:kafka:*:*:topic/*/", !Split [",", !Ref RollTopic]]
                - !Ref AWS::NoValue
              - !If
                - UsesIam
                - Effect: Allow
                  Action: [kafka-cluster:DescribeGroup, kafka-cluster:AlterGroup]
                  Resource: !Sub
                    - ${In}/millrace.roll.*
                    - In: !Join [":group/", !Split [":cluster/", !Ref MskCluster]]
                - !Ref AWS::NoValue
  Roll:
    Type: AWS::Serverless::Function
    Condition: RollOn
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: millrace-roll}}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-roll
      Role: !GetAtt RollRole.Arn
      Timeout: !FindInMap [Every, !Ref RollEveryMinutes, Timeout]
      EphemeralStorage: {Size: 2048}
      Environment:
        Variables:
          MILLRACE_STATE: !Sub
            - s3://${In}/_millrace/
            - In: !If [HasStateBucket, !Ref StateBucket, !GetAtt Archive.Value]
          MILLRACE_ROLL_TOPIC: !Ref RollTopic
          MILLRACE_ROLL_TO: !Sub s3://${Archive.Value}/${RollPrefix}${RollLayout}
          MILLRACE_ROLL_TIME_ZONE: !Ref TimeZone
          MILLRACE_ROLL_TABLE: !Ref RollTable
      Events:
        Regular:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: !FindInMap [Every, !Ref RollEveryMinutes, Rate]
            Input: "{}"
        # At the day's end, and again for its _SUCCESS once the default grace has passed.
        Midnight:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: cron(0,6 0 * * ? *)
            ScheduleExpressionTimezone: !Ref TimeZone
            Input: "{}"

  # ---- Small files into large ones: bundle

  # Its messages only wake bundle, which lists its folder anyway. Losing one loses nothing.
  BundleQueue:
    Type: AWS::SQS::Queue
    Condition: BundleOn
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 900
      VisibilityTimeout: 900
  BundleQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: BundleOn
    Properties:
      Queues: [!Ref BundleQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: s3.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt BundleQueue.Arn
            Condition:
              ArnEquals: {"aws:SourceArn": !Sub "arn:${AWS::Partition}:s3:::${Data.Value}"}
              StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}
          - !If
            - HasBucket
            - Effect: Allow
              Principal: {Service: events.amazonaws.com}
              Action: sqs:SendMessage
              Resource: !GetAtt BundleQueue.Arn
              Condition: {ArnEquals: {"aws:SourceArn": !GetAtt BundleRule.Arn}}
            - !Ref AWS::NoValue
  BundleRule:
    Type: AWS::Events::Rule
    Condition: BundleOnExistingBucket
    Properties:
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created]
        detail:
          bucket: {name: [!Ref Bucket]}
          object: {key: [{prefix: !Ref BundlePrefix}]}
      Targets: [{Id: queue, Arn: !GetAtt BundleQueue.Arn}]
  BundleRole:
    Type: AWS::IAM::Role
    Condition: BundleOn
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns:
        - !Ref FunctionPolicy
        - !If [HasExtraPolicy, !Ref ExtraPolicy, !Ref AWS::NoValue]
      Policies:
        - PolicyName: bundle
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt BundleQueue.Arn
              - Effect: Allow
                Action: s3:ListBucket
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Data.Value}
                  - !Sub arn:${AWS::Partition}:s3:::${State.Value}
                  - !If
                    - Moves
                    - !Sub
                      - arn:${AWS::Partition}:s3:::${Name}
                      - Name: !Select [0, !Split [/, !Ref BundleMoveWithin]]
                    - !Ref AWS::NoValue
              - Effect: Allow
                Action: [s3:GetObject, s3:DeleteObject]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Data.Value}/${BundlePrefix}*
                  - !Sub arn:${AWS::Partition}:s3:::${State.Value}/_millrace/bundle/_doctor+*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Data.Value}/${BundleToPrefix}*
                  - !Sub arn:${AWS::Partition}:s3:::${State.Value}/_millrace/bundle/*
              - !If
                - Moves
                - Effect: Allow
                  Action:
                    - s3:GetObject
                    - s3:GetObjectVersion
                    - s3:GetObjectTagging
                    - s3:PutObject
                    - s3:PutObjectTagging
                    - s3:DeleteObject
                    - s3:AbortMultipartUpload
                  Resource: !Sub arn:${AWS::Partition}:s3:::${BundleMoveWithin}*
                - !Ref AWS::NoValue
  Bundle:
    Type: AWS::Serverless::Function
    Condition: BundleOn
    Metadata: {BuildMethod: rust-cargolambda, BuildProperties: {Binary: millrace-bundle}}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-bundle
      Role: !GetAtt BundleRole.Arn
      Timeout: 290
      Environment:
        Variables:
          MILLRACE_BROKERS: ""
          MILLRACE_BUNDLE_SOURCE: !Sub s3://${Data.Value}/${BundlePrefix}
          MILLRACE_BUNDLE_TO: !Sub s3://${Data.Value}/${BundleToPrefix}${BundleLayout}
          MILLRACE_BUNDLE_TIME_ZONE: !Ref TimeZone
          MILLRACE_BUNDLE_MOVE_WITHIN: !If [Moves, !Sub "s3://${BundleMoveWithin}", ""]
          # Without a threshold, each event would make a bundle of its own.
          MILLRACE_BUNDLE_MAX_AGE: 5m
          MILLRACE_BUNDLE_MAX_SIZE: 128MiB
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt BundleQueue.Arn
            BatchSize: 2000
            MaximumBatchingWindowInSeconds: 30
            ScalingConfig: {MaximumConcurrency: 2}
        Regular:
          Type: ScheduleV2
          Properties: {ScheduleExpression: rate(5 minutes), Input: "{}"}

  # ---- While the stack deploys, each function checks its settings, and fan creates its topics.
  # A change to any property here has it done again.

  SplitReady:
    Type: Custom::Ready
    Condition: FanOn
    Properties:
      ServiceToken: !GetAtt Split.Arn
      ServiceTimeout: 300
      Uses: [!Ref Settings, !Ref PiecesPrefix]
      After: !If [MakesBucket, !Ref NewBucket, ""]
  FanReady:
    Type: Custom::Ready
    Condition: FanOn
    Properties:
      ServiceToken: !GetAtt Fan.Arn
      ServiceTimeout: 300
      Uses: [!Ref Settings, !Ref MskCluster, !Ref Brokers, !Ref Auth, !Ref Secret, !GetAtt State.Value]
      After: !If [MakesBucket, !Ref NewBucket, ""]
      FanTopic: !Ref FanTopic
      FanReads: !Sub ${Data.Value}/${FanPrefix}
      Pieces: !If [Cuts, !Sub "${Data.Value}/${PiecesPrefix}", ""]
      RollTopic: !Ref RollTopic
      RollWrites: !If [RollOn, !Sub "${Archive.Value}/${RollPrefix}${RollLayout}", ""]
      BundleReads: !If [BundleOn, !Sub "${Data.Value}/${BundlePrefix}", ""]
      BundleWrites: !If [BundleOn, !Sub "${Data.Value}/${BundleToPrefix}${BundleLayout}", ""]
  RollReady:
    Type: Custom::Ready
    Condition: RollOn
    Properties:
      ServiceToken: !GetAtt Roll.Arn
      ServiceTimeout: 300
      Uses: [!Ref Settings, !Ref MskCluster, !Ref Brokers, !Ref Auth, !Ref Secret, !Ref RollLayout, !Ref TimeZone]
  BundleReady:
    Type: Custom::Ready
    Condition: BundleOn
    Properties:
      ServiceToken: !GetAtt Bundle.Arn
      ServiceTimeout: 300
      Uses: [!Ref Settings, !Ref BundlePrefix, !Ref BundleToPrefix, !Ref BundleLayout]

  # ---- Alarms. docs/runbook.md has an entry for each.

  Alarms:
    Type: AWS::SNS::Topic
  AlarmsByEmail:
    Type: AWS::SNS::Subscription
    Condition: HasEmail
    Properties: {TopicArn: !Ref Alarms, Protocol: email, Endpoint: !Ref AlarmEmail}

  JobStopped:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-job-stopped
      AlarmDescription: A job has stopped, and waits for millrace repair. Its log says why.
      AlarmActions: [!Ref Alarms]
      Metrics:
        - {Id: result, Expression: "SUM(METRICS())"}
        - Id: split
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: millrace
              MetricName: Stopped
              Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-split"}]
            Stat: Sum
            Period: 900
        - Id: fan
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: millrace
              MetricName: Stopped
              Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-fan"}]
            Stat: Sum
            Period: 900
        - Id: roll
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: millrace
              MetricName: Stopped
              Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-roll"}]
            Stat: Sum
            Period: 900
        - Id: bundle
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: millrace
              MetricName: Stopped
              Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-bundle"}]
            Stat: Sum
            Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  DeadLetters:
    Type: AWS::CloudWatch::Alarm
    Condition: KafkaOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-dead-letters
      AlarmDescription: Records were set aside, in the dead-letter topic or in _dead-letters/.
      AlarmActions: [!Ref Alarms]
      Metrics:
        - {Id: result, Expression: "SUM(METRICS())"}
        - Id: split
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: millrace
              MetricName: SetAside
              Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-split"}]
            Stat: Sum
            Period: 900
        - Id: fan
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: millrace
              MetricName: SetAside
              Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-fan"}]
            Stat: Sum
            Period: 900
        - Id: roll
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: millrace
              MetricName: SetAside
              Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-roll"}]
            Stat: Sum
            Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  SplitFailing:
    Type: AWS::CloudWatch::Alarm
    Condition: FanOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-split-failing
      AlarmDescription: split failed twice or more in half an hour.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-split"}]
      Statistic: Sum
      Period: 1800
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1
      TreatMissingData: notBreaching
  FanFailing:
    Type: AWS::CloudWatch::Alarm
    Condition: FanOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-fan-failing
      AlarmDescription: fan failed twice or more in half an hour.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-fan"}]
      Statistic: Sum
      Period: 1800
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1
      TreatMissingData: notBreaching
  RollFailing:
    Type: AWS::CloudWatch::Alarm
    Condition: RollOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-roll-failing
      AlarmDescription: roll failed twice or more in half an hour.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-roll"}]
      Statistic: Sum
      Period: 1800
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1
      TreatMissingData: notBreaching
  BundleFailing:
    Type: AWS::CloudWatch::Alarm
    Condition: BundleOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-bundle-failing
      AlarmDescription: bundle failed twice or more in half an hour.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-bundle"}]
      Statistic: Sum
      Period: 1800
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1
      TreatMissingData: notBreaching
  NotificationsWaiting:
    Type: AWS::CloudWatch::Alarm
    Condition: FanOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-notifications-waiting
      AlarmDescription: A file has waited half an hour for split to announce it.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt FanQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1800
      TreatMissingData: notBreaching
  NotificationsFailed:
    Type: AWS::CloudWatch::Alarm
    Condition: FanOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-notifications-failed
      AlarmDescription: split gave notifications up, so their files are not delivered.
      AlarmActions: [!Ref Alarms]
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt FailedNotifications.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
  FanLagging:
    Type: AWS::CloudWatch::Alarm
    Condition: FanOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-fan-lagging
      AlarmDescription: No scheduled run of fan has reached the end of its lanes in half an hour.
      AlarmActions: [!Ref Alarms]
      Namespace: millrace
      MetricName: CaughtUp
      Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-fan"}]
      Statistic: Sum
      Period: 600
      EvaluationPeriods: 3
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
  FanNotWoken:
    Type: AWS::CloudWatch::Alarm
    Condition: HasMapping
    Properties:
      AlarmName: !Sub ${AWS::StackName}-fan-not-woken
      AlarmDescription: Files are announced, but the Kafka mapping does not wake fan. Only the schedule delivers them.
      AlarmActions: [!Ref Alarms]
      Metrics:
        - {Id: result, Expression: "IF(FILL(announced, 0) > 0 AND FILL(woken, 0) == 0, 1, 0)"}
        - Id: announced
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: millrace
              MetricName: Objects
              Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-split"}]
            Stat: Sum
            Period: 900
        - Id: woken
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: millrace
              MetricName: Wakeups
              Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-fan"}]
            Stat: Sum
            Period: 900
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
  RollLate:
    Type: AWS::CloudWatch::Alarm
    Condition: RollOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-roll-late
      AlarmDescription: For an hour roll has not caught up, or a folder has lacked its _SUCCESS.
      AlarmActions: [!Ref Alarms]
      Namespace: millrace
      MetricName: CaughtUp
      Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-roll"}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 4
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
  BundleLate:
    Type: AWS::CloudWatch::Alarm
    Condition: BundleOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-bundle-late
      AlarmDescription: No scheduled run of bundle has got through its folder in an hour.
      AlarmActions: [!Ref Alarms]
      Namespace: millrace
      MetricName: CaughtUp
      Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-bundle"}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 4
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
  BundleInputsLeft:
    Type: AWS::CloudWatch::Alarm
    Condition: BundleOn
    Properties:
      AlarmName: !Sub ${AWS::StackName}-bundle-inputs-left
      AlarmDescription: bundle left inputs in place that it cannot merge, or could not move a file.
      AlarmActions: [!Ref Alarms]
      Namespace: millrace
      MetricName: SetAside
      Dimensions: [{Name: FunctionName, Value: !Sub "${AWS::StackName}-bundle"}]
      Statistic: Sum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub
        - |
          {"widgets": [
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Records", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
            ["millrace", "Records", "FunctionName", "${AWS::StackName}-fan"],
            ["millrace", "Records", "FunctionName", "${AWS::StackName}-roll"],
            ["millrace", "Records", "FunctionName", "${AWS::StackName}-bundle"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Bytes", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
            ["millrace", "Bytes", "FunctionName", "${AWS::StackName}-fan"],
            ["millrace", "Bytes", "FunctionName", "${AWS::StackName}-roll"],
            ["millrace", "Bytes", "FunctionName", "${AWS::StackName}-bundle"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Objects", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
            ["millrace", "Objects", "FunctionName", "${AWS::StackName}-split"],
            ["millrace", "Objects", "FunctionName", "${AWS::StackName}-fan"],
            ["millrace", "Objects", "FunctionName", "${AWS::StackName}-roll"],
            ["millrace", "Objects", "FunctionName", "${AWS::StackName}-bundle"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Failed runs", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
            ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-split"],
            ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-fan"],
            ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-roll"],
            ["AWS/Lambda", "Errors", "FunctionName", "${AWS::StackName}-bundle"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Dead letters, and inputs left in place", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
            ["millrace", "SetAside", "FunctionName", "${AWS::StackName}-split"],
            ["millrace", "SetAside", "FunctionName", "${AWS::StackName}-fan"],
            ["millrace", "SetAside", "FunctionName", "${AWS::StackName}-roll"],
            ["millrace", "SetAside", "FunctionName", "${AWS::StackName}-bundle"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Scheduled runs that caught up", "region": "${AWS::Region}", "stat": "Sum", "period": 300, "metrics": [
            ["millrace", "CaughtUp", "FunctionName", "${AWS::StackName}-fan"],
            ["millrace", "CaughtUp", "FunctionName", "${AWS::StackName}-roll"],
            ["millrace", "CaughtUp", "FunctionName", "${AWS::StackName}-bundle"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Pointers that wait for fan", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
            ["AWS/Lambda", "OffsetLag", "FunctionName", "${AWS::StackName}-fan"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Oldest notification, in seconds", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
            ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${Queue}"]]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Longest run, in milliseconds", "region": "${AWS::Region}", "stat": "Maximum", "period": 300, "metrics": [
            ["AWS/Lambda", "Duration", "FunctionName", "${AWS::StackName}-split"],
            ["AWS/Lambda", "Duration", "FunctionName", "${AWS::StackName}-fan"],
            ["AWS/Lambda", "Duration", "FunctionName", "${AWS::StackName}-roll"],
            ["AWS/Lambda", "Duration", "FunctionName", "${AWS::StackName}-bundle"]]}},
          {"type": "log", "width": 24, "height": 8, "properties": {
            "title": "Errors and warnings", "region": "${AWS::Region}", "view": "table",
            "query": "SOURCE '${Log}' | filter level in ['ERROR', 'WARN'] | fields @timestamp, kind, message | sort @timestamp desc | limit 50"}}
          ]}
        - Queue: !If [FanOn, !GetAtt FanQueue.QueueName, none]

Outputs:
  FanReads:
    Condition: FanOn
    Description: Files put here are delivered to FanTopic.
    Value: !Sub s3://${Data.Value}/${FanPrefix}
  FanQueueArn:
    Condition: FanOn
    Description: An existing bucket that does not use EventBridge sends its notifications for FanPrefix here.
    Value: !GetAtt FanQueue.Arn
  FailedNotificationsArn:
    Condition: FanOn
    Description: The dead-letter queue of that queue.
    Value: !GetAtt FailedNotifications.Arn
  RollWrites:
    Condition: RollOn
    Value: !Sub s3://${Archive.Value}/${RollPrefix}
  BundleReads:
    Condition: BundleOn
    Value: !Sub s3://${Data.Value}/${BundlePrefix}
  BundleQueueArn:
    Condition: BundleOn
    Description: An existing bucket that does not use EventBridge sends its notifications for BundlePrefix here.
    Value: !GetAtt BundleQueue.Arn
  AlarmTopic:
    Description: Subscribe to it to hear of alarms.
    Value: !Ref Alarms
