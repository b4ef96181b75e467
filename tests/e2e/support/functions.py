"""Invoking the function binaries. A `name` is `split`, `fan`, `bundle` or `roll`."""

import http.client
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from infra.local.cargo_lambda import WatchApis
from infra.local.lambda_runtime import Function, Invocation, function_variables

from . import unique
from .command import merged


class Functions:
    """On our own runtime API, which gives a real deadline and kills at it."""

    def __init__(self, binary, env):
        self._binary = binary
        self._env = env
        self._started = []

    def start(self, name, env=None):
        """A `Function` whose process stays warm between invocations."""
        self._started.append(Function(self._binary(f"millrace-{name}"), merged(self._env, env)))
        return self._started[-1]

    def invoke(self, name, event, env=None, timeout=60):
        """One cold invocation, whose deadline is `timeout` seconds away."""
        with self.start(name, env) as function:
            return function.invoke(event, timeout)

    def close(self):
        for function in self._started:
            function.close()


class Watched:
    """Through `cargo lambda watch`, whose deadline is always in 1970."""

    def __init__(self, binary, env, folder):
        self._binary = binary
        self._env = env
        self._folder = folder

    def invoke(self, name, event, env=None, timeout=60):
        """One cold invocation. `timeout` only bounds the wait."""
        binary = self._binary(f"millrace-{name}")
        folder = self._folder / unique("watch")
        log = folder / "function.log"
        # A server each: the request of a function that has ended would take the next event.
        server = WatchApis(folder, binary.name)
        with ThreadPoolExecutor(1) as pool, server, log.open("w") as output:
            variables = function_variables(binary.name, server.runtime_api)
            process = subprocess.Popen(
                [binary], env=merged(self._env | variables, env), stdout=output, stderr=output
            )
            try:
                started = time.monotonic()
                call = pool.submit(_post, server.address, binary.name, event, timeout)
                while not call.done():
                    assert process.poll() is None, f"{binary.name} ended: {log.read_text()}"
                    time.sleep(0.02)
                status, payload = call.result()
            finally:
                process.kill()
                process.wait()
        return Invocation(payload, status != 200, time.monotonic() - started, log.read_text())


def _post(address, function, event, timeout):
    with closing(http.client.HTTPConnection(address, timeout=timeout)) as connection:
        path = f"/2015-03-31/functions/{function}/invocations"
        connection.request("POST", path, json.dumps(event))
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read())
