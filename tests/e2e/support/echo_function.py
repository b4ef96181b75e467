#!/usr/bin/env python3
"""A Lambda function for testing the harness: it reports its invocation, or misbehaves as asked."""

import json
import os
import sys
import time
from urllib.request import urlopen

API = f"http://{os.environ['AWS_LAMBDA_RUNTIME_API'].removeprefix('http://')}/2018-06-01/runtime"

while True:
    with urlopen(f"{API}/invocation/next") as request:
        event = json.load(request)
    print("handling", event, flush=True)
    time.sleep(event.get("sleep", 0))
    if "exit" in event:
        sys.exit(event["exit"])
    if "fail" in event:
        outcome, reply = "error", {"errorType": "Asked", "errorMessage": event["fail"]}
    else:
        deadline = int(request.headers["Lambda-Runtime-Deadline-Ms"]) / 1000
        outcome, reply = "response", {"deadline": deadline, "word": os.environ.get("WORD")}
    request_id = request.headers["Lambda-Runtime-Aws-Request-Id"]
    urlopen(f"{API}/invocation/{request_id}/{outcome}", json.dumps(reply).encode()).close()
