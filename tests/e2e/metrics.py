"""A loopback StatsD server that remembers the names it has been sent."""

import socketserver
import threading
from contextlib import contextmanager

from dev.harness.process import HOST


@contextmanager
def statsd():
    """Yields Airflow's settings for it, and the growing set of names."""
    names = set()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            names.update(line.partition(":")[0] for line in self.request[0].decode().splitlines())

    with socketserver.UDPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"ON": "True", "HOST": HOST, "PORT": str(server.server_address[1])}
        try:
            yield {f"AIRFLOW__METRICS__STATSD_{name}": value for name, value in settings.items()}, names
        finally:
            server.shutdown()
