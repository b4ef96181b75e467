"""AWS clients and buckets on the local servers."""

import gzip
import io
from urllib.parse import quote_plus

import boto3
import zstandard
from botocore.config import Config

from infra.local.environment import ACCESS_KEY, REGION, SECRET_KEY

from . import as_bytes, unique


def client(service, endpoint):
    return boto3.client(
        service,
        endpoint_url=endpoint,
        region_name=REGION,
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        config=Config(proxies={}, max_pool_connections=32, s3={"addressing_style": "path"}),
    )


def decompress(data):
    """Undoes gzip or zstd, known by the first bytes, with any number of members."""
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    if data.startswith(b"\x28\xb5\x2f\xfd"):
        reader = zstandard.ZstdDecompressor().stream_reader(
            io.BytesIO(data), read_across_frames=True
        )
        return reader.read()
    return data


class Bucket:
    """A new bucket."""

    def __init__(self, s3):
        self.s3 = s3
        self.name = unique()
        s3.create_bucket(Bucket=self.name)

    def url(self, key=""):
        return f"s3://{self.name}/{key}"

    def put(self, key, body, **options):
        """Returns the object's URL."""
        self.s3.put_object(Bucket=self.name, Key=key, Body=as_bytes(body), **options)
        return self.url(key)

    def get(self, key):
        """The bytes as stored."""
        return self.s3.get_object(Bucket=self.name, Key=key)["Body"].read()

    def read(self, key):
        return decompress(self.get(key))

    def delete(self, key):
        self.s3.delete_object(Bucket=self.name, Key=key)

    def keys(self, prefix="", hidden=False):
        """In name order. Leaves out `_` and `.` files and folders below `prefix`, as Hive does."""
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        keys = sorted(entry["Key"] for page in pages for entry in page.get("Contents", []))
        depth = prefix.count("/")
        return [
            key
            for key in keys
            if hidden or not any(part.startswith(("_", ".")) for part in key.split("/")[depth:])
        ]

    def objects(self, prefix="", hidden=False):
        """`{key: decompressed bytes}`"""
        return {key: self.read(key) for key in self.keys(prefix, hidden)}

    def lines(self, prefix=""):
        """The lines of all visible objects, in name order, without their `\\n`."""
        contents = self.objects(prefix).values()
        return [line.removesuffix(b"\n") for data in contents for line in io.BytesIO(data)]

    def notification(self, *keys):
        """The event that S3 sends when these objects are created."""
        return {"Records": [self._event_record(key) for key in keys]}

    def destroy(self):
        def force(request, **_):
            request.headers["x-minio-force-delete"] = "true"

        # One request on MinIO, whatever the bucket holds.
        self.s3.meta.events.register("before-sign.s3.DeleteBucket", force)
        try:
            self.s3.delete_bucket(Bucket=self.name)
        except self.s3.exceptions.NoSuchBucket:
            pass
        finally:
            self.s3.meta.events.unregister("before-sign.s3.DeleteBucket", force)

    def _event_record(self, key):
        head = self.s3.head_object(Bucket=self.name, Key=key)
        return {
            "eventVersion": "2.1",
            "eventSource": "aws:s3",
            "awsRegion": REGION,
            "eventTime": head["LastModified"].strftime("%Y-%m-%dT%H:%M:%S.000Z"),
            "eventName": "ObjectCreated:Put",
            "s3": {
                "s3SchemaVersion": "1.0",
                "bucket": {"name": self.name, "arn": f"arn:aws:s3:::{self.name}"},
                "object": {
                    "key": quote_plus(key, safe="/"),
                    "size": head["ContentLength"],
                    "eTag": head["ETag"].strip('"'),
                },
            },
        }
