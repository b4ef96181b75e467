"""A broker that enforces roles' MSK statements, each as the Kafka ACL that AWS says it equals."""

from confluent_kafka.admin import AclBinding

from infra.local.kafka import Node
from infra.local.ports import HOST

from .deployment import listed
from .kafka import TIMEOUT, Kafka

ACLS = {
    "CreateTopic": ("TOPIC", "CREATE"),
    "DescribeTopic": ("TOPIC", "DESCRIBE"),
    "AlterTopic": ("TOPIC", "ALTER"),
    "DescribeTopicDynamicConfiguration": ("TOPIC", "DESCRIBE_CONFIGS"),
    "ReadData": ("TOPIC", "READ"),
    "WriteData": ("TOPIC", "WRITE"),
    "DescribeGroup": ("GROUP", "DESCRIBE"),
    "AlterGroup": ("GROUP", "READ"),
    "DescribeTransactionalId": ("TRANSACTIONAL_ID", "DESCRIBE"),
    "AlterTransactionalId": ("TRANSACTIONAL_ID", "WRITE"),
}


class EnforcingBroker(Node):
    """A user's password is its name. At its own `address` everything is allowed."""

    def __init__(self, folder, users):
        passwords = " ".join(f'user_{user}="{user}"' for user in users)
        module = "org.apache.kafka.common.security.plain.PlainLoginModule"
        properties = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "listener.name.users.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.users.plain.sasl.jaas.config": f"{module} required {passwords};",
        }
        super().__init__(folder, listeners={"USERS": "SASL_PLAINTEXT"}, properties=properties)

    def allow(self, user, statements):
        """Returns the variables that sign in as this user."""
        bindings = {
            _binding(user, *acl, arn)
            for statement in statements
            for action in listed(statement["Action"])
            if (acl := ACLS.get(action.removeprefix("kafka-cluster:")))
            for arn in listed(statement["Resource"])
        }
        if not bindings:
            return {}
        admin = Kafka(self.address).admin
        for created in admin.create_acls(list(bindings)).values():
            created.result(TIMEOUT)
        return {
            "MILLRACE_BROKERS": f"{HOST}:{self.ports['USERS']}",
            "MILLRACE_AUTH": "plain",
            "MILLRACE_KAFKA_SECURITY_PROTOCOL": "sasl_plaintext",
            "MILLRACE_KAFKA_SASL_USERNAME": user,
            "MILLRACE_KAFKA_SASL_PASSWORD": user,
        }


def _binding(user, kind, operation, arn):
    name = arn.rpartition("/")[2]
    pattern = "PREFIXED" if name.endswith("*") else "LITERAL"
    return AclBinding(kind, name.rstrip("*"), pattern, f"User:{user}", "*", operation, "ALLOW")
