"""A test-aware service that passes each note on, in the way that the note says."""

import http.client
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TAG = "X-Insitu-Test"
port, back, stranger = sys.argv[1:]


def call(
    peer: str, method: str, note: str, tag: str | None
) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection(peer)
    connection.request(
        method, "/notes" if note else "/", note, {TAG: tag} if tag else {}
    )
    return connection.getresponse()


class Handler(BaseHTTPRequestHandler):
    def reply(self, body: bytes, echo: str = "") -> None:
        self.send_response(200)
        if tag := self.headers[TAG]:
            self.send_header(TAG, tag)
            self.send_header("X-Insitu-Echo", f"back={echo}")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        self.reply(b"", call(back, "GET", "", self.headers[TAG]).getheader(TAG, ""))

    def do_POST(self) -> None:
        note = self.rfile.read(int(self.headers["content-length"])).decode()
        with open("written", "a") as written:
            print(note, file=written)
        tag = None if note == "untagged" else self.headers[TAG]
        if note == "late":
            threading.Timer(0.3, call, [back, "POST", note, None]).start()
        self.reply(
            call(stranger if note == "astray" else back, "POST", note, tag).read()
        )


server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
print(f"listening on 127.0.0.1:{port}", flush=True)
server.serve_forever()
