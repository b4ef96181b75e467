"""Reading what roll wrote: as a table, and back into Kafka."""

import json

import duckdb
import pytest

from support import aws, unique
from support.kafka import Record

TABLE = "events/day=%Y-%m-%d/tenant=%{tenant}/"
SERDE = {"SerializationLibrary": "org.openx.data.jsonserde.JsonSerDe"}


def event(day, tenant, amount=1):
    return json.dumps({"ts": f"2026-01-{day:02}T12:00:00Z", "tenant": tenant, "amount": amount})


@pytest.fixture
def glue(moto):
    return aws.client("glue", moto.endpoint)


@pytest.fixture
def database(glue, bucket):
    """Has the table `events`."""
    name = unique("db").replace("-", "_")
    glue.create_database(DatabaseInput={"Name": name})
    storage = {"Location": bucket.url("events/"), "SerdeInfo": SERDE}
    keys = [{"Name": key, "Type": "string"} for key in ("day", "tenant")]
    table = {"Name": "events", "StorageDescriptor": storage, "PartitionKeys": keys}
    glue.create_table(DatabaseName=name, TableInput=table)
    return name


def test_partitions_are_registered_in_glue(roll, moto, glue, database, bucket, kafka, topic):
    def run(status):
        settings = ["--time-field", "ts", "--table", f"{database}.events"]
        roll(TABLE, *settings, env={"AWS_ENDPOINT_URL_GLUE": moto.endpoint}, status=status)

    kafka.produce(topic, [event(1, "a/b"), "{}"] + [event(2, str(n)) for n in range(101)])
    run(status=3)
    kafka.produce(topic, [event(1, "a/b"), event(3, None)])
    run(status=0)
    pages = glue.get_paginator("get_partitions").paginate(DatabaseName=database, TableName="events")
    found = pages.build_full_result()["Partitions"]
    storage = {tuple(each["Values"]): each["StorageDescriptor"] for each in found}
    assert len(storage) == 103
    assert ("2026-01-03", "__HIVE_DEFAULT_PARTITION__") in storage
    first = storage["2026-01-01", "a/b"]
    assert first["Location"] == bucket.url("events/day=2026-01-01/tenant=a%2Fb/")
    assert first["SerdeInfo"] == SERDE


@pytest.mark.parametrize(
    ("path", "table", "status", "complaint"),
    [(TABLE, "missing", 1, "Create the table"), ("day=%Y/", "events", 2, "(day, tenant)")],
)
def test_a_wrong_table_fails_before_anything_is_written(
    roll, moto, database, bucket, kafka, topic, path, table, status, complaint
):
    kafka.produce(topic, [event(1, "a")])
    env = {"AWS_ENDPOINT_URL_GLUE": moto.endpoint}
    report = roll(path, "--table", f"{database}.{table}", env=env, status=status)
    assert complaint in report["error"]["message"]
    assert bucket.keys(hidden=True) == []


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_duckdb_reads_a_hive_table(roll, bucket, kafka, topic, tmp_path, codec):
    many = [event(1, "a", amount) for amount in range(30_000)]
    kafka.produce(topic, [*many, event(1, "b/c=é", 5), event(2, "a", 7)])
    roll(TABLE.replace("tenant=", "owner=") + ".json", "--time-field", "ts", "--codec", codec)
    for key in bucket.keys("events/", hidden=True):
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(bucket.get(key))
    query = """SELECT day::VARCHAR, owner, count(*), max(amount)
               FROM read_json(?, hive_partitioning = true) GROUP BY ALL ORDER BY ALL"""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        rows = database.execute(query, [f"{tmp_path}/events/*/*/*.json.*"]).fetchall()
    assert rows == [
        ("2026-01-01", "a", 30_000, 29_999),
        ("2026-01-01", "b/c=é", 1, 5),
        ("2026-01-02", "a", 1, 7),
    ]


def test_an_archive_is_restored_byte_for_byte(roll, millrace, bucket, kafka, topic, new_topic):
    headers = [("h", b"1"), ("h", b"\xfe"), ("null", None), ("empty", b"")]
    kafka.create(topic, 3)
    kafka.produce(
        topic,
        [
            Record(bytes(range(256)), key=b"\x00\xff", headers=headers, partition=2),
            Record(b"", key=b"", partition=2),
            Record(None, key="gone", partition=0),
            Record('readable é "text"\n', partition=2),
        ],
    )
    assert roll("archive/%Y-%m-%d/", "--format", "envelope")["records"] == 4
    assert "readable é".encode() in b"".join(bucket.lines())
    restored = new_topic(3)
    millrace("fan", bucket.url("archive/"), "--topic", restored)

    def contents(name):
        return [vars(record) | {"offset": None} for record in kafka.read(name)]

    assert contents(restored) == contents(topic)
