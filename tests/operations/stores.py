"""S3 servers on loopback, and a proxy that puts faults in front of them."""

import http.client
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .processes import BIN, free_port, require

KEY_ID, SECRET, TOKEN = "DUMMYKEYID0123", "dummy-secret-4567", "dummy-token-89"


def s3_environment(port, host="127.0.0.1"):
    return {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{host}:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def start_moto(processes):
    port = free_port()
    processes.start("moto", BIN / "moto_server", "--host", "127.0.0.1", "--port", port)
    return port


def start_seaweedfs(processes, host="127.0.0.1", shell=()):
    require("weed")
    credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (processes.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    servers = ("master", "volume", "filer", "s3")
    ports = {f"{name}.port{kind}": free_port() for name in servers for kind in ("", ".grpc")}
    options = ports | {
        "ip": host,
        "ip.bind": host,
        "dir": processes.folder,
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 2000,
    }
    processes.start(
        "weed", *shell, "weed", "server", "-s3", *(f"-{k}={v}" for k, v in options.items())
    )
    return ports["s3.port"]


class Proxy(ThreadingHTTPServer):
    """``fault(method, path)`` returns None, a status to fail with, or "lose reply"."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = upstream
        self.fault = lambda method, path: None
        self.injected = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault := self.server.fault(self.command, self.path):
            self.server.injected.append(fault)
        if isinstance(fault, int):
            # Like S3, it echoes the request's key id and token.
            echo = f"{self.headers['Authorization']} {self.headers['X-Amz-Security-Token']}"
            data = f"<Error><Code>Injected</Code><Request>{echo}</Request></Error>".encode()
            self.answer(fault, [("Content-Length", len(data))], data)
            return
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        reply = upstream.getresponse()
        data = reply.read()
        upstream.close()
        if not fault:
            headers = [pair for pair in reply.getheaders() if pair[0] != "Transfer-Encoding"]
            self.answer(reply.status, headers, data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, data):
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)
