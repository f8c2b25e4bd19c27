"""The application of examples/continuous, and a receiver for its profiles. Both listen only on the loopback."""

import http.client
import http.server
import os
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

from tests.support import ROOT

EXAMPLE = ROOT / "examples/continuous"


@contextmanager
def receiver(refusals=0):
    """Gives a URL, and the list that the bodies posted to it go into. The first few can be refused."""
    bodies, statuses = [], iter([503] * refusals)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), next(statuses, 204)
            if status == 204:
                bodies.append(body)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.05])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", bodies
        finally:
            server.shutdown()
            thread.join()


@contextmanager
def shop(url, seconds=10, **options):
    """Gives the application's process, once it answers."""
    command = [sys.executable, EXAMPLE / "shop.py", "0", url, str(seconds)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "no_proxy": "127.0.0.1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, **options) as process:
        try:
            process.address = process.stdout.readline().strip().removeprefix("http://")
            with client(process) as get:
                get("/search/first")
            yield process
        finally:
            process.kill()


@contextmanager
def client(process):
    """Gives a function that fetches a path, over one connection."""
    with closing(http.client.HTTPConnection(process.address, timeout=120)) as connection:

        def get(path):
            connection.request("GET", path)
            response = connection.getresponse()
            assert response.read() and response.status == 200

        yield get
