"""Finding a cluster and signing in to it."""

import json
import time
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from infra.local import ports
from infra.local.environment import ACCESS_KEY, SECRET_KEY
from support import aws, eventually, unique
from support.kafka import Kafka
from support.secured import (
    KEY_PASSWORD,
    PASSWORD,
    TOKEN_SECONDS,
    USER,
    Authority,
    SecuredBroker,
    serving,
)

ARN = "arn:aws:kafka:eu-west-1:111122223333:cluster/demo/0a1b2c3d-4"
LOGIN = {"username": USER, "password": PASSWORD}
WRONG = "wrong-51d0"
EVERYTHING_LOGGED = {"MILLRACE_LOG": "trace", "MILLRACE_KAFKA_DEBUG": "all"}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("secured")) as node:
        yield node


@pytest.fixture
def secrets(moto):
    return aws.client("secretsmanager", moto.endpoint)


@pytest.fixture
def store(secrets):
    def make(fields):
        text = fields if isinstance(fields, str) else json.dumps(fields)
        return secrets.create_secret(Name=unique(), SecretString=text)["ARN"]

    return make


@pytest.fixture
def sign_in(broker, moto, store):
    """The variables for a listener."""

    def variables(listener, auth, secret=None):
        return {
            "AWS_ENDPOINT_URL_SECRETS_MANAGER": moto.endpoint,
            "MILLRACE_BROKERS": broker.at(listener),
            "MILLRACE_AUTH": auth,
            "MILLRACE_SECRET": secret and store(secret),
            "MILLRACE_CA_SECRET": store({"certificate": broker.authority.certificate}),
        }

    return variables


@pytest.fixture
def msk(broker):
    """MSK's API. `offers` is its answer, and `requests` what it was asked."""
    api = SimpleNamespace(offers={}, requests=[])

    def reply(request):
        api.requests.append(request)
        if unquote(request.path) != f"/v1/clusters/{ARN}/bootstrap-brokers":
            return 404, {"x-amzn-ErrorType": "NotFoundException"}, {"message": "No such cluster."}
        return 200, {}, api.offers

    with serving(reply) as endpoint:
        api.env = {
            "AWS_ENDPOINT_URL_KAFKA": endpoint,
            "MILLRACE_BROKERS": ARN,
            "MILLRACE_KAFKA_SSL_CA_LOCATION": broker.authority.path,
        }
        yield api


def identity(authority, password=None):
    certificate, key = authority.issue(unique(), password)
    return {"certificate": certificate, "privateKey": key, "privateKeyPassword": password}


def there_and_back(millrace, bucket, env):
    """Uses each kind of client, and returns all that was logged."""
    topic, env = unique(), env | EVERYTHING_LOGGED
    fan = millrace("fan", bucket.put("in/a.log", "one\ntwo\n"), "--topic", topic, env=env)
    roll = millrace("roll", "--topic", topic, "--to", bucket.url("out/"), env=env)
    assert bucket.lines("out/") == [b"one", b"two"]
    return fan.stderr + roll.stderr


def refusal(millrace, env, status=1):
    result = millrace("fan", "--topic", unique(), env=env | EVERYTHING_LOGGED, status=status)
    assert PASSWORD not in result.stderr and WRONG not in result.stderr
    # A refusal that had to wait for a timeout would have been tried again first.
    assert "trying again" not in result.stderr
    return [line for line in result.stderr.splitlines() if not line[:4].isdigit()][-1]


@pytest.mark.parametrize("auth", ["tls", "scram", "plain"])
def test_records_pass_a_secured_listener(millrace, bucket, sign_in, auth):
    env = sign_in(auth.upper(), auth, None if auth == "tls" else LOGIN)
    assert PASSWORD not in there_and_back(millrace, bucket, env)


@pytest.mark.parametrize("saved", ["as it is", "encrypted", "on one line"])
def test_records_pass_with_a_client_certificate(millrace, bucket, broker, sign_in, saved):
    secret = identity(broker.authority, KEY_PASSWORD if saved == "encrypted" else None)
    key_line = secret["privateKey"].splitlines()[1]
    if saved == "on one line":
        secret = {name: text and text.replace("\n", " ") for name, text in secret.items()}
    log = there_and_back(millrace, bucket, sign_in("MUTUAL", "tls", secret))
    assert key_line not in log and KEY_PASSWORD not in log


def test_a_password_may_come_from_the_environment(millrace, broker, sign_in):
    login = {"MILLRACE_KAFKA_SASL_USERNAME": USER, "MILLRACE_KAFKA_SASL_PASSWORD": PASSWORD}
    topic = unique()
    millrace("fan", "--topic", topic, env=sign_in("SCRAM", "scram") | login)
    assert topic in Kafka(broker.address).topics()


@pytest.mark.parametrize("auth", ["scram", "plain"])
def test_a_wrong_password_is_named(millrace, sign_in, auth):
    message = refusal(millrace, sign_in(auth.upper(), auth, LOGIN | {"password": WRONG}))
    assert "Authentication failed" in message and "Check --auth" in message


def test_wrong_certificates_are_named(millrace, sign_in, store, tmp_path):
    other = Authority(tmp_path / "other")
    distrusting = {"MILLRACE_CA_SECRET": store({"certificate": other.certificate})}
    assert "certificate verify failed" in refusal(millrace, sign_in("TLS", "tls") | distrusting)
    for secret in (None, identity(other)):
        assert "--auth" in refusal(millrace, sign_in("MUTUAL", "tls", secret))


def test_the_wrong_way_to_sign_in_is_named(millrace, broker, sign_in):
    assert "--auth" in refusal(millrace, {"MILLRACE_BROKERS": broker.at("SCRAM")})
    assert "--auth" in refusal(millrace, sign_in("SCRAM", "plain", LOGIN))
    assert "--auth" in refusal(millrace, sign_in("SCRAM", "tls"))


def test_a_secret_that_cannot_serve_is_explained_and_not_shown(millrace, sign_in):
    env = sign_in("SCRAM", "scram")
    assert "needs --secret" in refusal(millrace, env, 2)
    assert "takes the ARN" in refusal(millrace, env | {"MILLRACE_SECRET": PASSWORD}, 2)
    assert "is not JSON" in refusal(millrace, sign_in("SCRAM", "scram", f"{USER}:{PASSWORD}"), 2)
    assert '"username"' in refusal(millrace, sign_in("SCRAM", "scram", {"password": PASSWORD}), 2)
    assert "needs --auth" in refusal(millrace, sign_in("SCRAM", None, LOGIN), 2)
    missing = "arn:aws:secretsmanager:us-east-1:123456789012:secret:gone-AbCdEf"
    assert "ResourceNotFound" in refusal(millrace, env | {"MILLRACE_SECRET": missing})


def test_a_warm_function_reads_a_secret_again_only_after_a_failure(functions, sign_in, secrets):
    env = sign_in("SCRAM", "scram", LOGIN | {"password": WRONG})
    function = functions.start("fan", env | {"MILLRACE_FAN_TOPIC": unique()})
    assert function.invoke({}).failed
    secrets.put_secret_value(SecretId=env["MILLRACE_SECRET"], SecretString=json.dumps(LOGIN))
    assert not function.invoke({}).failed
    secrets.delete_secret(SecretId=env["MILLRACE_SECRET"], ForceDeleteWithoutRecovery=True)
    assert not function.invoke({}).failed


def test_msk_names_the_listener_for_the_way_to_sign_in(millrace, bucket, broker, msk, sign_in):
    msk.offers["bootstrapBrokerStringSaslScram"] = broker.at("SCRAM")
    assert "use --auth scram" in refusal(millrace, msk.env, 2)
    msk.offers["bootstrapBrokerStringTls"] = broker.at("TLS")
    millrace("fan", "--topic", unique(), env=msk.env)
    there_and_back(millrace, bucket, sign_in("SCRAM", "scram", LOGIN) | msk.env)
    message = refusal(millrace, msk.env | {"MILLRACE_AUTH": "iam"}, 2)
    assert "no listener for --auth iam: use --auth tls or scram" in message
    assert "/eu-west-1/kafka/" in msk.requests[0].headers["Authorization"]


def test_a_cluster_that_msk_cannot_tell_of_is_explained(millrace, msk):
    assert "no brokers yet" in refusal(millrace, msk.env)
    assert "No such cluster" in refusal(millrace, msk.env | {"MILLRACE_BROKERS": f"{ARN}0"})
    assert "cluster's ARN" in refusal(millrace, msk.env | {"MILLRACE_BROKERS": "arn:aws:s3:::b"}, 2)
    closed = {"AWS_ENDPOINT_URL_KAFKA": f"http://{ports.HOST}:{ports.free()}"}
    assert "route to the service" in refusal(millrace, msk.env | closed)


def test_the_iam_token_is_signed_as_botocore_signs_it(millrace, broker, msk):
    msk.offers["bootstrapBrokerStringSaslIam"] = broker.at("IAM")
    session = "Fwo/+GZX=="
    env = msk.env | {"AWS_SESSION_TOKEN": session} | EVERYTHING_LOGGED
    log = millrace("fan", "--topic", unique(), env=env).stderr

    url = broker.tokens()[-1]
    signed, _, rest = url.partition("&X-Amz-Signature=")
    signature, _, rest = rest.partition("&")
    signed += "".join(f"&{pair}" for pair in rest.split("&") if not pair.startswith("User-Agent"))
    query = dict(parse_qsl(urlsplit(url).query))
    assert url.startswith("https://kafka.eu-west-1.amazonaws.com/?")
    assert (query["Action"], query["X-Amz-Expires"]) == ("kafka-cluster:Connect", "900")
    assert query["X-Amz-Security-Token"] == session
    signer = SigV4QueryAuth(Credentials(ACCESS_KEY, SECRET_KEY), "kafka-cluster", "eu-west-1")
    request = AWSRequest("GET", signed)
    request.context["timestamp"] = query["X-Amz-Date"]
    to_sign = signer.string_to_sign(request, signer.canonical_request(request))
    assert signature == signer.signature(to_sign, request)
    # The second is how each token begins.
    assert signature not in log and "aHR0cHM6Ly9rYWZrYS" not in log and session not in log


def test_a_role_that_iam_refuses_is_named(millrace, sign_in):
    env = sign_in("IAM", "iam") | {"AWS_ACCESS_KEY_ID": "stranger"}
    assert "Check --auth" in refusal(millrace, env)


def test_the_iam_token_is_renewed_while_jobs_follow(millrace, bucket, broker, sign_in, tmp_path):
    keys = f'"Version": 1, "AccessKeyId": "{ACCESS_KEY}", "SecretAccessKey": "{SECRET_KEY}"'
    (tmp_path / "keys").write_text(
        f"""date -u -d '+{TOKEN_SECONDS} seconds' '+{{{keys}, "Expiration": "%FT%TZ"}}'"""
    )
    (tmp_path / "aws").write_text(f"[default]\ncredential_process = sh {tmp_path}/keys\n")
    env = sign_in("IAM", "iam") | {"AWS_CONFIG_FILE": tmp_path / "aws"}
    env |= dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
    topic, seen_before = unique(), len(broker.tokens())

    millrace("split", bucket.put("in/1.log", "early\n"), "--topic", topic, env=env)
    fan = millrace.start("fan", "--topic", topic, "--follow", env=env)
    to = ["--to", bucket.url("out/"), "--interval", "1s"]
    roll = millrace.start("roll", "--topic", topic, *to, "--follow", env=env)
    eventually(lambda: bucket.lines("out/") == [b"early"], "the first record")
    # The broker now refuses every token that they began with.
    time.sleep(TOKEN_SECONDS + 1)
    millrace("split", bucket.put("in/2.log", "late\n"), "--topic", topic, env=env)
    eventually(lambda: sorted(bucket.lines("out/")) == [b"early", b"late"], "the second record")
    fan.stop(), roll.stop()
    assert len(set(broker.tokens()[seen_before:])) > 2
