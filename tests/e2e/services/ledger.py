"""Keeps rows in a SQLite file beside this script, and knows nothing of tests: `ledger.py PORT`."""

import json
import os
import sqlite3
import sys
import urllib.request
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DATABASE = os.environ.get("LEDGER") or Path(__file__).resolve().with_name("ledger.db")


def connect() -> sqlite3.Connection:
    return sqlite3.connect(DATABASE, timeout=30)


def add(note: str) -> dict[str, object]:
    """Each row comes with a change to the total, so a torn copy shows."""
    with closing(connect()) as database, database:
        database.execute("insert into notes values (?, zeroblob(3000))", [note])
        database.execute("update total set count = count + 1")
        query = "select count = (select count(*) from notes), count from total"
        whole, count = database.execute(query).fetchone()
        [check] = database.execute("pragma quick_check").fetchone()
    return {"whole": bool(whole) and check == "ok", "count": count}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        note = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        reply = add(note)
        reply.update(
            currency=os.environ.get("CURRENCY"),
            user=os.getuid(),
            host=self.headers["host"],
        )
        if note.startswith("http"):
            reply["called"] = urllib.request.urlopen(note, b"call").status
        if note == "settings":
            reply["store"] = os.environ["STORE_URL"]
        if note == "crash":
            print(os.environ["STORE_URL"], flush=True)
            os._exit(3)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


if __name__ == "__main__":
    kept_open = connect()
    kept_open.executescript(
        f"""pragma journal_mode = {os.environ.get("JOURNAL", "delete")};
        create table if not exists notes (note, filler);
        create table if not exists total as select 0 as count;"""
    )
    if os.environ.get("JOURNAL") != "wal":
        kept_open.close()
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    print(f"listening on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
