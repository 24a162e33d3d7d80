"""A test-aware service that calls a peer on each POST: `service.py HOLD_MS [PEER_PORT]`."""

import socket
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

HOLD_SECONDS = float(sys.argv[1]) / 1000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("X-Insitu-Test", self.headers.get("X-Insitu-Test", ""))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_POST(self) -> None:
        for port in sys.argv[2:]:
            with socket.create_connection(("127.0.0.1", int(port))) as peer:
                peer.sendall(b"PUT / HTTP/1.0\r\n\r\n")
                peer.recv(1000)
        self.do_GET()

    def do_PUT(self) -> None:
        if HOLD_SECONDS:
            time.sleep(HOLD_SECONDS)
        self.do_GET()

    def log_message(self, *_: object) -> None:
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
