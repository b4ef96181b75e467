"""Following a stop's message, as an operator would."""

import json
import re
import subprocess

from .command import Result, merged
from .gate import Gate

PUBLISHING = r"POST \S*uploadId="


class Stop:
    """Runs a job that must stop, and then the `millrace repair` command that it prints."""

    def __init__(self, millrace, folder, *job, env=None):
        path = f"{millrace.binary.parent}:{millrace.env['PATH']}"
        self._env = merged(millrace.env | {"PATH": path}, env)
        self._folder = folder
        self.message = millrace(*job, status=1, env=env).stderr
        [command] = set(re.findall(r"see `(millrace repair [^`]*)`", self.message))
        page = self._paste(command).expect(0).stdout
        self.explanation = " ".join(page.split())
        offered = re.findall(r"^  (millrace repair .*)$", page, re.MULTILINE)
        self._offers = {line[line.rindex(" --") + 1 :]: line for line in offered}
        self.choices = list(self._offers)
        # Explaining has mended nothing.
        millrace(*job, status=1, env=env)

    def choose(self, choice, time="", status=0):
        result = self._paste(self._offers[choice].replace("TIME", time))
        assert "Repaired" in result.expect(status).stdout

    def _paste(self, command):
        done = subprocess.run(
            ["bash", "-c", command], env=self._env, cwd=self._folder, capture_output=True
        )
        return Result(done.returncode, done.stdout, done.stderr.decode())


def lose_uploads(millrace, minio, bucket, *job):
    """Kills a job between its decision and its publishing, and aborts what it had staged."""
    with Gate(minio.endpoint, PUBLISHING) as gate:
        running = millrace.start(*job, env=gate.env)
        gate.wait()
        running.kill()
    [key] = bucket.keys(f"_millrace/{job[0]}/", hidden=True)
    for upload in json.loads(bucket.get(key))["pending"]["uploads"]:
        key = upload["location"].removeprefix(bucket.url())
        bucket.s3.abort_multipart_upload(Bucket=bucket.name, Key=key, UploadId=upload["upload_id"])
