"""Tickets behind a login form, with a session cookie and an API key: `desk.py PORT FAULT LOAD SAVE`.

It misspells the currency while the file FAULT exists. Its tickets come from LOAD and go to SAVE.
"""

import gzip
import json
import os
import secrets
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs

FORM_TOKEN = secrets.token_hex()
sessions: set[str] = set()
tickets = {it["id"]: it for it in json.loads(Path(sys.argv[3]).read_text())}


class Handler(BaseHTTPRequestHandler):
    def reply(self, status: int, body: object, cookie: str = "") -> None:
        is_page = isinstance(body, str)
        data = (
            str(body).encode() if is_page else gzip.compress(json.dumps(body).encode())
        )
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        self.send_header("Content-Encoding", "identity" if is_page else "gzip")
        self.send_header("Content-Length", str(len(data)))
        if cookie:
            self.send_header("Set-Cookie", f"sid={cookie}; HttpOnly")
        self.end_headers()
        self.wfile.write(data)

    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        if self.path == "/login" and self.command == "GET":
            self.reply(200, f'<input name="csrf" type="hidden" value="{FORM_TOKEN}">')
        elif self.path == "/login":
            if parse_qs(body) != {"csrf": [FORM_TOKEN], "password": ["open-sesame"]}:
                return self.reply(401, {"error": "wrong"})
            sessions.add(session := secrets.token_hex())
            self.reply(200, {}, session)
        elif self.headers.get("cookie", "").removeprefix("sid=") not in sessions:
            self.reply(401, {"error": "log in"})
        elif self.headers["x-api-key"] != "key-of-the-app":
            self.reply(403, {"error": "no key"})
        elif self.path == "/tickets":
            number = len(tickets) + 1
            currency = "eur" if os.path.exists(sys.argv[2]) else "EUR"
            tickets[number] = {"id": number, "currency": currency, **json.loads(body)}
            tickets[number].update(nonce=secrets.token_hex(), day=time.strftime("%F"))
            tickets[number]["position"] = len(tickets)
            Path(sys.argv[4]).write_text(json.dumps(list(tickets.values())))
            self.reply(201, tickets[number])
        else:
            self.reply(200, tickets[int(self.path.removeprefix("/tickets/"))])

    do_GET = do_POST = answer


server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(f"listening on 127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
