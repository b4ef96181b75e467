"""`millrace doctor`, on servers that refuse things."""

import http.client
import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from infra.local.kafka import Cluster
from support import aws, eventually, unique
from support.kafka import Kafka


def findings(report, outcome="failed"):
    """`{check: advice}`"""
    checks = report["checks"]
    return {each["check"]: each.get("advice") for each in checks if each["outcome"] == outcome}


@pytest.fixture
def jobs(bucket, topic):
    return {
        "MILLRACE_SPLIT_SOURCE": bucket.url("large/"),
        "MILLRACE_SPLIT_TO": bucket.url("in/"),
        "MILLRACE_SPLIT_LINES": 10,
        "MILLRACE_SPLIT_TOPIC": topic,
        "MILLRACE_FAN_SOURCE": bucket.url("in/"),
        "MILLRACE_FAN_TOPIC": topic,
        "MILLRACE_ROLL_TOPIC": topic,
        "MILLRACE_ROLL_TO": bucket.url(f"{bucket.name}/%Y/"),
        "MILLRACE_BUNDLE_SOURCE": bucket.url("small/"),
        "MILLRACE_BUNDLE_TO": bucket.url("bundles/"),
    }


def test_sound_jobs_pass_and_nothing_is_left(millrace, jobs, bucket, kafka, topic):
    bucket.put("in/a.log", "a")
    bucket.put("small/b.log", "b")
    millrace("fan", env=jobs)
    millrace("roll", env=jobs)

    def world():
        topics = [name for name in kafka.topics() if name.startswith(topic)]
        uploads = bucket.s3.list_multipart_uploads(Bucket=bucket.name).get("Uploads", [])
        ours = [upload for upload in uploads if upload["Key"].startswith(bucket.name)]
        return bucket.objects(hidden=True), {name: kafka.ends(name) for name in topics}, ours

    before = world()
    report = millrace.json("doctor", env=jobs)
    assert {check["job"] for check in report["checks"]} == {"split", "fan", "roll", "bundle"}
    assert (findings(report), findings(report, "warning")) == ({}, {})
    assert world() == before


def test_it_fences_no_lane(millrace, bucket, kafka, topic):
    fan = ["--topic", topic, "--state", bucket.url("state/")]
    running = millrace.start("fan", *fan, "--follow", env={"MILLRACE_LOG": "info"})
    for count in (1, 2):
        millrace("split", bucket.put(f"{count}.log", "a"), *fan)
        millrace("doctor", *fan)
        eventually(lambda count=count: len(kafka.values(topic)) == count)
    assert "taken over" not in running.stop().stderr


def test_before_the_first_run_it_creates_no_topic(millrace, bucket, kafka, topic):
    page = millrace("doctor", "fan", bucket.url("in/"), "--topic", topic).stdout
    assert "the first run creates them" in page
    assert not any(name.startswith(topic) for name in kafka.topics())


def test_each_fault_is_told_in_one_run(millrace, jobs, topic):
    wrong = {"MILLRACE_FAN_LANES": "many", "MILLRACE_BUNDLE_TO": f"s3://{unique()}/"}
    advice = "\n".join(findings(millrace.json("doctor", env=jobs | wrong, status=1)).values())
    for part in ("MILLRACE_FAN_LANES", "Create the bucket", f"{topic} does not exist"):
        assert part in advice


def test_a_function_examines_its_own_job(millrace, functions, jobs, bucket, kafka, topic):
    kafka.create(topic)
    millrace("roll", env=jobs)
    moved = jobs | {"MILLRACE_ROLL_TO": bucket.url("elsewhere/")}
    reply = functions.invoke("roll", {"command": "doctor"}, moved).payload
    assert {check["job"] for check in reply["checks"]} == {"roll"}
    [advice] = findings(reply).values()
    assert not reply["healthy"]
    assert "--redirect" in advice


@pytest.fixture
def user_without(minio, bucket, tmp_path):
    """Gives the variables of a user who may do all but one thing below one prefix."""
    name = unique()

    def make(action, prefix):
        everywhere, there = "arn:aws:s3:::*", f"arn:aws:s3:::{bucket.name}/{prefix}*"
        statements = [
            {"Effect": "Allow", "Action": ["s3:*"], "Resource": [everywhere]},
            {"Effect": "Deny", "Action": [action], "Resource": [there]},
        ]
        policy = tmp_path / "policy.json"
        policy.write_text(json.dumps({"Version": "2012-10-17", "Statement": statements}))
        minio.mc("admin", "user", "add", "local", name, name)
        minio.mc("admin", "policy", "create", "local", name, str(policy))
        minio.mc("admin", "policy", "attach", "local", name, "--user", name)
        return {"AWS_ACCESS_KEY_ID": name, "AWS_SECRET_ACCESS_KEY": name}

    yield make
    minio.mc("admin", "user", "remove", "local", name)
    minio.mc("admin", "policy", "remove", "local", name)


@pytest.mark.parametrize(
    ("action", "prefix"),
    [
        ("s3:GetObject", "small/"),
        ("s3:DeleteObject", "small/"),
        ("s3:PutObject", "_millrace/"),
        ("s3:PutObject", "bundles/"),
        ("s3:AbortMultipartUpload", "bundles/"),
    ],
)
def test_a_missing_permission_is_named(millrace, jobs, user_without, bucket, action, prefix):
    bucket.put("small/a.log", "a")
    report = millrace.json("doctor", "bundle", env=jobs | user_without(action, prefix), status=1)
    [(check, advice)] = findings(report).items()
    assert bucket.url(prefix) in check
    assert f"Allow {action}" in advice


@contextmanager
def store_that_ignores(header, endpoint):
    """A proxy that drops a header from each PUT, as older stores in effect do."""

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.command == "PUT":
                del self.headers[header]
            with closing(http.client.HTTPConnection(urlsplit(endpoint).netloc)) as store:
                store.request(self.command, self.path, body, dict(self.headers))
                reply = store.getresponse()
                content = reply.read()
            self.send_response_only(reply.status)
            self.send_header("ETag", reply.getheader("ETag", ""))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()


@pytest.mark.parametrize("header", ["If-None-Match", "If-Match"])
def test_a_store_without_conditional_writes_fails(millrace, moto, header):
    # moto checks no signature, so a header can be taken out on the way.
    bucket = aws.Bucket(aws.client("s3", moto.endpoint))
    with store_that_ignores(header, moto.endpoint) as env:
        report = millrace.json("doctor", "--state", bucket.url("state/"), env=env, status=1)
    assert f"ignores {header}," in findings(report)["conditional writes"]


def test_what_the_brokers_deny_is_named(millrace, bucket, tmp_path):
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    fan = ["fan", bucket.url(), "--topic", "t"]
    with Cluster(tmp_path / "kafka", properties=properties) as cluster:
        env = {"MILLRACE_BROKERS": cluster.brokers()}
        millrace(*fan, env=env)
        millrace("doctor", *fan, env=env)
        only_reading = [
            AclBinding(*resource, "User:*", "*", operation, AclPermissionType.ALLOW)
            for resource, operation in [
                ((ResourceType.TOPIC, "t", ResourcePatternType.LITERAL), AclOperation.READ),
                (
                    (ResourceType.TRANSACTIONAL_ID, "m", ResourcePatternType.PREFIXED),
                    AclOperation.DESCRIBE,
                ),
            ]
        ]
        kafka = Kafka(cluster.brokers())
        for creation in kafka.admin.create_acls(only_reading).values():
            creation.result()

        def failures():
            found = findings(millrace.json("doctor", *fan, env=env, status=None))
            return "start a transactional producer" in found and found

        assert "deny Write on the topic t." in eventually(failures)["write t"]
