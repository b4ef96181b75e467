"""The events that Lambda's triggers send."""

import json


def sqs(*bodies):
    """A batch whose message ids are "0", "1" and so on. A body that is not text is sent as JSON."""
    return {
        "Records": [
            {
                "messageId": str(number),
                "eventSource": "aws:sqs",
                "body": body if isinstance(body, str) else json.dumps(body),
            }
            for number, body in enumerate(bodies)
        ]
    }


def sns(message):
    """What SNS puts in a queue. A function gets it as `{"Records": [{"Sns": …}]}`."""
    return {"Type": "Notification", "Message": json.dumps(message)}


def event_bridge(bucket, key, etag):
    detail = {"bucket": {"name": bucket.name}, "object": {"key": key, "etag": etag}}
    return {"source": "aws.s3", "detail-type": "Object Created", "detail": detail}


def kafka_mapping(topic, records):
    """The event for these records, as `Kafka.read` gives them."""
    by_partition = {}
    for record in records:
        entry = {"topic": topic, "partition": record.partition, "offset": record.offset}
        by_partition.setdefault(f"{topic}-{record.partition}", []).append(entry)
    return {"eventSource": "SelfManagedKafka", "records": by_partition}
