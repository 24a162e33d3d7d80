"""Starts the servers and proxies that the gate is compared with."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NGINX = """
daemon off; pid {folder}/{port}.pid; error_log stderr crit; {main}
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    {http}
    server {{ listen 127.0.0.1:{port}; {server} }}
}}
"""
ONE_PROCESS = "master_process off;"
ENDLESS_KEEPALIVE = "keepalive_requests 1000000000;"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def serving(command: list[str], port: int, folder: Path) -> Iterator[int]:
    """Yields the server's process id once its port is open."""
    log = folder / f"{port}.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            command,
            env={
                **os.environ,
                "INSITU_HOME": str(folder),
                "PYTHONDONTWRITEBYTECODE": "1",
            },
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.02)
            else:
                raise SystemExit(f"{command} did not start:\n{log.read_text()}")
            yield process.pid
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def nginx(folder: Path, port: int, server: str, http: str, main: str) -> list[str]:
    config = folder / f"{port}.conf"
    config.write_text(
        NGINX.format(folder=folder, port=port, server=server, http=http, main=main)
    )
    return ["nginx", "-e", "stderr", "-c", str(config)]


def nginx_proxy(folder: Path, port: int, upstream: int) -> list[str]:
    pool = f"upstream pool {{ server 127.0.0.1:{upstream}; keepalive 512; }}"
    server = (
        "client_max_body_size 0; location / { proxy_pass http://pool;"
        ' proxy_http_version 1.1; proxy_set_header Connection ""; }'
    )
    return nginx(folder, port, server, pool + ENDLESS_KEEPALIVE, ONE_PROCESS)


def gate(binary: str, port: int, upstream: int) -> list[str]:
    listen, target = f"127.0.0.1:{port}", f"http://127.0.0.1:{upstream}"
    return [binary, "gate", "bench", "--listen", listen, "--upstream", target]
