"""A broker with a listener for each way to sign in, and a stub of MSK's API."""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from infra.local import jvm
from infra.local.kafka import Node, classpath
from infra.local.ports import HOST

USER, PASSWORD, KEY_PASSWORD = "mill", "sesame-9f3a", "keyword-77c1"
TOKEN_SECONDS = 10
MODULES = "org.apache.kafka.common.security"


class Authority:
    def __init__(self, folder):
        self._folder = folder
        folder.mkdir()
        self.certificate, _ = self._make("authority")
        self.path = folder / "authority.crt"

    def issue(self, name, password=None):
        """A certificate for the loopback address, and its key."""
        signer = ["-CA", "authority.crt", "-CAkey", "authority.key"]
        return self._make(name, password, *signer, "-addext", f"subjectAltName=IP:{HOST}")

    def _make(self, name, password=None, *options):
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt"]
        command += ["ec_paramgen_curve:P-256", "-subj", f"/CN={name}", *options]
        command += ["-passout", f"pass:{password}"] if password else ["-nodes"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True)
        return [(self._folder / f"{name}.{kind}").read_text() for kind in ("crt", "key")]


class SecuredBroker(Node):
    """`at("SCRAM")` is a listener's address. Its own `address` needs no sign-in."""

    def __init__(self, folder):
        self.authority = Authority(folder / "authority")
        (folder / "broker.pem").write_text("".join(self.authority.issue("broker")))
        properties = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.path,
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.iam.oauthbearer.sasl.server.callback.handler.class": "TokenCheck",
            "listener.name.iam.oauthbearer.connections.max.reauth.ms": 3_600_000,
        }
        for listener, mechanism, module in [
            ("scram", "SCRAM-SHA-512", "scram.ScramLoginModule required"),
            ("plain", "PLAIN", f'plain.PlainLoginModule required user_{USER}="{PASSWORD}"'),
            ("iam", "OAUTHBEARER", "oauthbearer.OAuthBearerLoginModule required"),
        ]:
            prefix = f"listener.name.{listener}"
            properties[f"{prefix}.sasl.enabled.mechanisms"] = mechanism
            properties[f"{prefix}.{mechanism.lower()}.sasl.jaas.config"] = f"{MODULES}.{module};"
        sasl = dict.fromkeys(["SCRAM", "PLAIN", "IAM"], "SASL_SSL")
        super().__init__(
            folder,
            listeners={"TLS": "SSL", "MUTUAL": "SSL", **sasl},
            properties=properties,
            java_options=[f"-Dtoken.seconds={TOKEN_SECONDS}"],
            format_options=["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"],
        )

    def prepare(self):
        source = Path(__file__).with_name("TokenCheck.java")
        javac = [jvm.home() / "bin/javac", "-proc:none", "-cp", classpath()]
        subprocess.run([*javac, "-d", self.folder / "classes", source], check=True)
        return [f"{word}:classes" if word == classpath() else word for word in super().prepare()]

    def at(self, listener):
        return f"{HOST}:{self.ports[listener]}"

    def tokens(self):
        """The URL in each IAM token that it was shown."""
        seen = self.folder / "tokens"
        return seen.read_text().splitlines() if seen.exists() else []


@contextmanager
def serving(reply):
    """A loopback server that answers with `reply(request)`: a status, headers and a JSON body."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, headers, body = reply(self)
            body = json.dumps(body).encode()
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
