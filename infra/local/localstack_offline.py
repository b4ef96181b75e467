"""Runs LocalStack behind a proxy that refuses everything: no setting stops all its calls home."""

import os
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

if __name__ == "__main__":
    # The base handler answers every method with 501.
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    os.environ["OUTBOUND_HTTPS_PROXY"] = f"http://127.0.0.1:{proxy.server_port}"
    runpy.run_module("localstack.runtime.main", run_name="__main__")
