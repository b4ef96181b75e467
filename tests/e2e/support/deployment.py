"""The template on LocalStack, which has no Lambda: the binaries stand in for the functions."""

import copy
import functools
import json
import subprocess

from infra.local import ROOT, environment, sam

from . import aws, unique

JOBS = ("Split", "Fan", "Roll", "Bundle")


@functools.cache
def _template():
    script = "import json, sys, samcli.yamlhelper as y; print(json.dumps(y.yaml_parse(sys.stdin.read())))"  # noqa: E501
    text = (ROOT / "infra/template.yaml").read_bytes()
    python = sam.program().with_name("python")
    return json.loads(subprocess.check_output([python, "-c", script], input=text))


def template():
    return copy.deepcopy(_template())


def _without_functions():
    """What a function or its custom resource would have been given becomes outputs."""
    whole = template()
    resources, shared = whole["Resources"], whole.pop("Globals")["Function"]["Environment"]
    del resources["FanMapping"]
    names = {}
    for job in JOBS:
        function, ready = resources.pop(job), resources.pop(f"{job}Ready")["Properties"]
        given = {
            "env": shared["Variables"] | function["Properties"]["Environment"]["Variables"],
            "ready": {
                name: value
                for name, value in ready.items()
                if name not in ("ServiceToken", "ServiceTimeout", "Uses")
            },
        }
        for kind, values in given.items():
            for name, value in values.items():
                output = f"Given{len(names)}"
                names[output] = (job.lower(), kind, name)
                # An output cannot be empty.
                value = {"Fn::Join": ["", ["=", value]]}
                whole["Outputs"][output] = {"Condition": function["Condition"], "Value": value}
    return whole, names


class Deployment:
    """A stack, made with `sam deploy` and the project's samconfig.toml."""

    def __init__(self, localstack, folder, **parameters):
        self.name = unique("stack")
        self.endpoint = localstack.endpoint
        whole, names = _without_functions()
        (folder / "template.json").write_text(json.dumps(whole))
        overrides = [f'{name}="{value}"' for name, value in parameters.items()]
        deploy = ["deploy", "--template-file", folder / "template.json", "--no-confirm-changeset"]
        self._sam(*deploy, "--parameter-overrides", *overrides)
        (stack,) = self.client("cloudformation").describe_stacks(StackName=self.name)["Stacks"]
        self.outputs = {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}
        self._given = {}
        for output in names.keys() & self.outputs.keys():
            job, kind, name = names[output]
            self._given.setdefault((job, kind), {})[name] = self.outputs[output][1:]

    def client(self, service):
        return aws.client(service, self.endpoint)

    def resource(self, name):
        ask = self.client("cloudformation").describe_stack_resource
        found = ask(StackName=self.name, LogicalResourceId=name)
        return found["StackResourceDetail"]["PhysicalResourceId"]

    def env(self, job):
        return self._given[job, "env"]

    def ready_properties(self, job):
        return self._given.get((job, "ready"))

    def statements(self, job):
        """All that the job's role has."""
        iam, role = self.client("iam"), self.resource(f"{job.title()}Role")
        documents = [
            iam.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"]
            for name in iam.list_role_policies(RoleName=role)["PolicyNames"]
        ]
        for policy in iam.list_attached_role_policies(RoleName=role)["AttachedPolicies"]:
            version = iam.get_policy_version(PolicyArn=policy["PolicyArn"], VersionId="v1")
            documents.append(version["PolicyVersion"]["Document"])
        return [statement for document in documents for statement in document["Statement"]]

    def receive(self, queue):
        """What waits in a queue, as the event that Lambda's SQS mapping makes of it, or None."""
        sqs, url = self.client("sqs"), self.resource(queue)
        reply = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=1)
        records = [
            {"messageId": each["MessageId"], "eventSource": "aws:sqs", "body": each["Body"]}
            for each in reply.get("Messages", [])
        ]
        return {"Records": records} if records else None

    def delete(self):
        self._sam("delete", "--no-prompts")

    def _sam(self, *arguments):
        own = {"AWS_ENDPOINT_URL": self.endpoint, "SAM_CLI_POLL_DELAY": "0.2"}
        common = ["--stack-name", self.name, "--config-file", ROOT / "samconfig.toml"]
        done = subprocess.run(
            [sam.program(), *arguments, *common],
            cwd=ROOT,
            env=environment.isolated(sam.variables(), own),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{done.stdout[-6000:]}\n{done.stderr[-3000:]}"


def listed(value):
    return value if isinstance(value, list) else [value]
