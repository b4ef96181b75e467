"""The template: deployed to LocalStack, with its roles enforced by MinIO and Kafka."""

import gzip
import json
from types import SimpleNamespace

import boto3
import pytest
from botocore.exceptions import ClientError

from infra.local import ROOT
from support import aws, events, eventually, unique
from support.acls import EnforcingBroker
from support.deployment import Deployment, listed, template
from support.kafka import Kafka
from support.secured import serving

JOBS = ("split", "fan", "roll", "bundle")
KEY = "incoming/day=1/a b+c é.json"
ORDERS = [b'{"id":%d}' % number for number in range(5)]
MSK = "arn:aws:kafka:us-east-1:000000000000:cluster/demo/0a1b2c3d-4"


def reply(invocation):
    assert not invocation.failed, f"{invocation.payload}\n{invocation.log}"
    assert not invocation.payload.get("batchItemFailures"), invocation.log
    return invocation.payload


def metrics(invocation):
    (line,) = [json.loads(line) for line in invocation.log.splitlines() if '"_aws"' in line]
    (directive,) = line["_aws"]["CloudWatchMetrics"]
    return {each["Name"]: line[each["Name"]] for each in directive["Metrics"]}


def sample(name):
    return json.loads((ROOT / f"infra/events/{name}.json").read_text())


def get_ready(functions, job, env, properties=None, request_type="Create"):
    """What the function answers CloudFormation."""
    answers = []

    def take(request):
        answers.append(request)
        return 200, {}, {}

    with serving(take) as endpoint:
        path = "/arn%3Aaws%3Astack%7CReady?X-Amz-Signature=5ec2e7"
        event = sample("ready") | {"RequestType": request_type, "ResponseURL": endpoint + path}
        event["ResourceProperties"] = properties or {}
        invocation = functions.invoke(job, event, env)
    (answer,) = answers
    assert (answer.command, answer.path, answer.headers["Content-Type"]) == ("PUT", path, None)
    assert not invocation.failed and "5ec2e7" not in invocation.log
    body = json.loads(answer.body)
    assert all(body[name] == event[name] for name in ("StackId", "RequestId", "LogicalResourceId"))
    return body


def test_a_file_goes_through_a_new_stack_and_back(localstack, functions, kafka, topic, tmp_path):
    stack = Deployment(
        localstack,
        tmp_path,
        Brokers=kafka.brokers,
        Auth="none",
        FanTopic=topic,
        RollTopic=topic,
        BundlePrefix="small/",
        BundleToPrefix="incoming/bundles/",
        Settings="fan.key=id;fan.partitions=2;bundle.no-manifest=true;bundle.max-files=2",
    )
    s3, name = stack.client("s3"), stack.outputs["FanReads"].split("/")[2]
    env = {job: stack.env(job) | {"AWS_ENDPOINT_URL": stack.endpoint} for job in JOBS}
    for job in JOBS:
        answer = get_ready(functions, job, env[job], stack.ready_properties(job))
        assert answer["Status"] == "SUCCESS", answer
    assert kafka.partitions(f"{topic}.pointers") and kafka.partitions(topic) == [0, 1]

    def pump(queue, job, objects):
        made = []

        def step():
            if event := stack.receive(queue):
                assert "_millrace" not in json.dumps(event) and "archive/" not in json.dumps(event)
                made.append(reply(functions.invoke(job, event, env[job]))["objects"])
            return sum(made) == objects

        eventually(step, f"{objects} objects from {job}")

    s3.put_object(Bucket=name, Key=KEY, Body=b"\n".join(ORDERS[:3]))
    for order in ORDERS[3:]:
        s3.put_object(Bucket=name, Key=f"small/{unique()}.json", Body=order)
    pump("BundleQueue", "bundle", 1)
    pump("FanQueue", "split", 2)
    wake = events.kafka_mapping(f"{topic}.pointers", kafka.read(f"{topic}.pointers"))
    assert metrics(functions.invoke("fan", wake, env["fan"]))["Wakeups"] == 1
    assert sorted((each.key, each.value) for each in kafka.read(topic)) == [
        (b"%d" % number, order) for number, order in enumerate(ORDERS)
    ]
    assert metrics(functions.invoke("roll", {}, env["roll"]))["CaughtUp"] == 1
    assert stack.receive("FanQueue") is None

    def keys():
        return [each["Key"] for each in s3.list_objects_v2(Bucket=name)["Contents"]]

    before = keys()
    stack.delete()
    assert keys() == before
    rolled = [s3.get_object(Bucket=name, Key=key) for key in before if key.startswith("archive/")]
    lines = [line for each in rolled for line in gzip.decompress(each["Body"].read()).splitlines()]
    assert sorted(lines) == ORDERS


@pytest.fixture(scope="module")
def existing(localstack, s3, tmp_path_factory):
    """A stack with every option, around a bucket that is on both LocalStack and MinIO."""
    bucket, topic = aws.Bucket(s3), unique()
    theirs = aws.client("s3", localstack.endpoint)
    theirs.create_bucket(Bucket=bucket.name)
    theirs.put_bucket_notification_configuration(
        Bucket=bucket.name, NotificationConfiguration={"EventBridgeConfiguration": {}}
    )
    stack = Deployment(
        localstack,
        tmp_path_factory.mktemp("existing"),
        MskCluster=MSK,
        Subnet1="subnet-0123abcd",
        SecurityGroup="sg-0123abcd",
        KmsKey="arn:aws:kms:us-east-1:000000000000:key/0a1b2c3d",
        Bucket=bucket.name,
        FanTopic=topic,
        PiecesPrefix="pieces/",
        RollTopic=f"{topic},{topic}-2",
        RollLayout="topic=%{@topic}/id=%{id}/%Y/",
        RollTable="lake.orders",
        BundlePrefix="small/",
        BundleMoveWithin=f"{bucket.name}/work/",
        Settings="split.lines=2;roll.time-field=at;bundle.flush=true;"
        "bundle.replace=/flagged/;bundle.with=/loaded/",
    )
    yield SimpleNamespace(stack=stack, bucket=bucket, topic=topic)
    bucket.destroy()


@pytest.fixture(scope="module")
def enforcing(tmp_path_factory):
    with EnforcingBroker(tmp_path_factory.mktemp("enforcing"), JOBS) as broker:
        yield broker


@pytest.fixture(scope="module")
def roles(existing, minio, enforcing, tmp_path_factory):
    """Each function's variables, with users of MinIO and Kafka that have just what its role has."""
    env, users = {}, []
    for job in JOBS:
        statements = existing.stack.statements(job)
        on_s3 = [each for each in statements if listed(each["Action"])[0].startswith("s3:")]
        policy, user = tmp_path_factory.mktemp("policy") / "policy.json", unique(job)
        policy.write_text(json.dumps({"Version": "2012-10-17", "Statement": on_s3}))
        minio.mc("admin", "policy", "create", "local", user, policy)
        minio.mc("admin", "user", "add", "local", user, user)
        minio.mc("admin", "policy", "attach", "local", user, "--user", user)
        users.append(user)
        env[job] = existing.stack.env(job) | {
            "AWS_ACCESS_KEY_ID": user,
            "AWS_SECRET_ACCESS_KEY": user,
            **enforcing.allow(job, statements),
            "MILLRACE_ROLL_TABLE": None,
        }
    yield env
    for user in users:
        minio.mc("admin", "user", "remove", "local", user)
        minio.mc("admin", "policy", "remove", "local", user)


def test_an_existing_bucket_is_heard_through_event_bridge(existing, functions, topic):
    stack, name = existing.stack, existing.bucket.name
    s3 = stack.client("s3")
    s3.put_object(Bucket=name, Key="elsewhere/a.json", Body=ORDERS[0])
    s3.put_object(Bucket=name, Key=KEY, Body=ORDERS[0])
    event = eventually(lambda: stack.receive("FanQueue"), "the event")
    assert len(event["Records"]) == 1
    env = {"AWS_ENDPOINT_URL": stack.endpoint, "MILLRACE_FAN_TOPIC": topic}
    assert reply(functions.invoke("fan", event, env))["records"] == 1
    notifications = s3.get_bucket_notification_configuration(Bucket=name)
    assert notifications.keys() == {"EventBridgeConfiguration", "ResponseMetadata"}


def test_each_job_runs_on_its_own_role(existing, roles, functions, enforcing):
    bucket, topic = existing.bucket, existing.topic
    Kafka(enforcing.address).create(f"{topic}-2")

    def run(job, event):
        invocation = functions.invoke(job, event, roles[job])
        assert "uthoriz" not in invocation.log
        return reply(invocation)

    assert get_ready(functions, "fan", roles["fan"])["Status"] == "SUCCESS"
    timed = [b'{"id":%d,"at":"2020-01-01T00:00:00Z"}' % number for number in range(2)]
    bucket.put(KEY, b"\n".join([*timed, ORDERS[2]]))
    assert run("split", events.sqs(bucket.notification(KEY)))["objects"] == 2
    assert run("fan", {})["records"] == 3
    bucket.put("incoming/old.json", "not JSON\n")
    backfill = run("fan", {"command": "backfill", "source": bucket.url("incoming/")})
    assert (backfill["duplicates"], backfill["dead_letters"]) == (1, 1)
    assert run("fan", {"command": "redrive", "topic": topic, "format": "lines"})["records"] == 1

    assert run("roll", {})["dead_letters"] == 2
    assert sorted(bucket.lines("archive/")) == timed
    assert f"archive/topic={topic}/id=0/2020/_SUCCESS" in bucket.keys("archive/", hidden=True)

    bucket.put("small/a.log", "a\n")
    bucket.put("small/a.log.manifest", "1\twork/flagged/a.bin\n")
    bucket.put("work/flagged/a.bin", "moved")
    assert run("bundle", {})["objects"] == 1
    assert (bucket.lines("bundles/"), bucket.keys("small/")) == ([b"a"], [])
    assert bucket.objects("work/") == {"work/loaded/a.bin": b"moved"}

    for job in JOBS:
        checks = run(job, {"command": "doctor"})["checks"]
        assert {check["job"] for check in checks} == {job}
        assert [check for check in checks if check["outcome"] == "failed"] == []
        run(job, {"command": "status"})
        run(job, {"command": "repair", "job": job})


def test_a_role_reaches_no_further_than_its_job(existing, roles, minio):
    bucket, claims = existing.bucket, f"_millrace/fan/{existing.topic}/"
    everything = ["incoming/", "pieces/", "archive/", "small/", "bundles/", "work/", "other/"]
    everything += [claims, *(f"_millrace/{job}/" for job in ("split", "roll", "bundle", "fan/x"))]
    announcing = dict.fromkeys(["incoming/", "pieces/", "_millrace/split/"], "r") | {claims: "rw"}
    expected = {
        "fan": announcing,
        "split": announcing | {"pieces/": "rw", "_millrace/split/": "rw"},
        "roll": {"archive/": "rw", "_millrace/roll/": "rw"},
        "bundle": {"small/": "rd", "bundles/": "rw", "work/": "rwd", "_millrace/bundle/": "rw"},
    }
    for job, env in roles.items():
        keys = {name.lower(): env[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        s3 = boto3.client("s3", endpoint_url=minio.endpoint, **keys)
        found = {}
        for folder in everything:
            bucket.put(f"{folder}_tried", "")
            for letter, request in zip(
                "rwd", [s3.get_object, s3.put_object, s3.delete_object], strict=True
            ):
                try:
                    request(Bucket=bucket.name, Key=f"{folder}_tried")
                    found[folder] = found.get(folder, "") + letter
                except ClientError as error:
                    assert error.response["Error"]["Code"] == "AccessDenied"
            bucket.delete(f"{folder}_tried")
        assert found == expected[job], job


def test_the_arns_that_the_template_computes(existing):
    def allowed(job, action):
        found = [
            each for each in existing.stack.statements(job) if action in listed(each["Action"])
        ]
        return {arn for each in found for arn in listed(each["Resource"])}

    def of_cluster(kind, name):
        return f"{MSK.replace(':cluster/', f':{kind}/')}/{name}"

    topic = existing.topic
    own = {of_cluster("topic", f"{topic}.{use}") for use in ("pointers", "cursors", "dead-letters")}
    assert allowed("split", "kafka-cluster:WriteData") == own
    assert allowed("fan", "kafka-cluster:WriteData") == {of_cluster("topic", topic), *own}
    assert allowed("fan", "kafka-cluster:AlterTransactionalId") == {
        of_cluster("transactional-id", f"millrace.fan.{topic}.*")
    }
    assert allowed("roll", "kafka-cluster:ReadData") == {
        f"arn:*:kafka:*:*:topic/*/{name}" for name in (topic, f"{topic}-2")
    }
    assert allowed("bundle", "kafka-cluster:Connect") == set()
    glue = "arn:aws:glue:us-east-1:000000000000:"
    assert allowed("roll", "glue:BatchCreatePartition") == {
        glue + name for name in ("catalog", "database/lake", "table/lake/orders")
    }


def test_wrong_settings_fail_a_deployment_but_never_a_deletion(functions, kafka, bucket, topic):
    env = {"MILLRACE_FAN_TOPIC": topic, "MILLRACE_STATE": bucket.url("_millrace/")}
    loop = {"FanTopic": topic, "RollTopic": topic, "FanReads": "b/", "RollWrites": "b/out/%Y/"}
    for changes, properties, reason in [
        ({"MILLRACE_SETTINGS": "fan.kee=id"}, {}, 'no setting "kee"'),
        ({"MILLRACE_SETTINGS": "fan.lanes=none"}, {}, "not a whole number"),
        ({}, loop, "without end"),
    ]:
        answer = get_ready(functions, "fan", env | changes, properties)
        assert answer["Status"] == "FAILED" and reason in answer["Reason"]
        deleted = get_ready(functions, "fan", env | changes, properties, "Delete")
        assert deleted["Status"] == "SUCCESS"
        assert deleted["PhysicalResourceId"] == answer["PhysicalResourceId"]
    assert topic not in kafka.topics()


def test_a_held_back_marker_and_a_stop_reach_the_metrics(functions, kafka, bucket, new_topic):
    topic = new_topic(1)
    roll = functions.start(
        "roll",
        {
            "MILLRACE_ROLL_TOPIC": topic,
            "MILLRACE_ROLL_TO": bucket.url("out/%Y%m%d%H%M%S/"),
            "MILLRACE_SETTINGS": "roll.grace=0s",
        },
    )
    kafka.produce(topic, ["early"])

    def caught_up():
        return metrics(roll.invoke({}))["CaughtUp"]

    eventually(caught_up)
    with kafka.transaction() as transaction:
        transaction.produce(topic, ["held"])
        eventually(lambda: not caught_up(), "the marker to be overdue")
    eventually(caught_up)
    for key in bucket.keys("_millrace/"):
        bucket.delete(key)
    stopped = metrics(roll.invoke({}))
    assert (stopped["Stopped"], stopped["CaughtUp"]) == (1, 0)


def test_alarms_and_the_dashboard_use_metrics_that_exist():
    resources = template()["Resources"]
    body = json.loads(resources["Dashboard"]["Properties"]["DashboardBody"]["Fn::Sub"][0])
    used = [
        row[:2] for widget in body["widgets"] for row in widget["properties"].get("metrics", [])
    ]
    for alarm in (each["Properties"] for each in resources.values() if "Alarm" in each["Type"]):
        series = [each["MetricStat"]["Metric"] for each in alarm.get("Metrics", [])[1:]] or [alarm]
        used += [(each["Namespace"], each["MetricName"]) for each in series]
    emitting = (ROOT / "shared/lambda/src/metrics.rs").read_text()
    ours = {name for namespace, name in used if namespace == "millrace"}
    assert ours and all(f'("{name}", ' in emitting for name in ours)


@pytest.mark.parametrize("name", ["s3", "sqs", "sns", "event-bridge"])
def test_a_sample_notification_announces_its_object(functions, kafka, bucket, topic, name):
    env = {"MILLRACE_SPLIT_TOPIC": topic, "MILLRACE_STATE": bucket.url("_millrace/")}
    event = json.loads(json.dumps(sample(name)).replace("landing", bucket.name))
    assert reply(functions.invoke("split", event, env))["objects"] == 1
    assert "incoming/orders.json" in kafka.values(f"{topic}.pointers")[0].decode()


@pytest.mark.parametrize("name", ["kafka", "schedule", "backfill"])
def test_a_sample_event_has_fan_deliver(functions, millrace, bucket, topic, name):
    source = bucket.put("incoming/orders.json", ORDERS[0])
    millrace("split", source, "--topic", topic, "--lanes", 1)
    text = (
        json.dumps(sample(name)).replace("landing", bucket.name).replace("orders.p", f"{topic}.p")
    )
    report = reply(functions.invoke("fan", json.loads(text), {"MILLRACE_FAN_TOPIC": topic}))
    assert report["records"] == 1
