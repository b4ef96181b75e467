"""What the tests of fan and split share."""

import json
import random


def pointer(bucket, key, /, **fields):
    return json.dumps({"bucket": bucket.name, "path": key, **fields})


def etag(bucket, key):
    return bucket.s3.head_object(Bucket=bucket.name, Key=key)["ETag"].strip('"')


def letters(kafka, topic):
    return [record.json() for record in kafka.read(f"{topic}.dead-letters")]


def numbered(count, width=20, label="r"):
    """Distinct lines, without their line breaks, that compress to about half."""
    noise = random.Random(count)
    return [f"{label}-{n:08}-{noise.randbytes(width // 2).hex()}".encode() for n in range(count)]


def text(lines):
    return b"".join(line + b"\n" for line in lines)
