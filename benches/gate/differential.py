#!/usr/bin/env python3
"""Sends the same traffic direct, through nginx and through the gate, to real servers that reload,
close idle connections and fail. Exits 1 if the gate alters an exchange or adds failures."""

import argparse
import asyncio
import math
import os
import random
import signal
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from probes import PROBES, gist, observe
from servers import free_port, gate, nginx, nginx_proxy, serving
from wire import Client, message

UPSTREAMS = Path(__file__).parent / "upstreams"
# Each upstream's share of the requests. The Python servers are slow.
SHARES = {"uvicorn": 0.05, "gunicorn": 0.05, "node": 0.3, "nginx": 0.4, "nginx-h2": 0.2}
NGINX_APP = """
    listen 127.0.0.1:{http2} http2; keepalive_timeout 1s;
    location /fail {{ return 500; }}
    location /refuse {{ client_max_body_size 1; return 200; }}
    location /extras {{ add_trailer X-CheckSum 7; return 200; }}
    location / {{ return 200 "$request_method $request_uri"; }}
"""
CLIENTS = 16
BURSTS = 3


def upstream_command(name: str, folder: Path, port: int, http2: int) -> list[str]:
    """All close an idle connection after about a second, and reload at SIGHUP."""
    if name == "uvicorn":
        options = f"--port {port} --workers 2 --timeout-keep-alive 1 --lifespan off --no-access-log"
        return ["uvicorn", "--app-dir", str(UPSTREAMS), *options.split(), "apps:asgi"]
    if name == "gunicorn":
        options = f"--bind 127.0.0.1:{port} --threads 4 --keep-alive 1"
        return ["gunicorn", "--chdir", str(UPSTREAMS), *options.split(), "apps:wsgi"]
    if name == "node":
        return ["node", str(UPSTREAMS / "server.mjs"), str(port)]
    return nginx(folder, port, NGINX_APP.format(http2=http2), "", "")


async def compare_probes(name: str, ports: dict[str, int]) -> bool:
    async def differs(probe: str) -> tuple[bool, bool]:
        direct, gated, proxied = await asyncio.gather(
            observe(PROBES[probe], ports["direct"], 60),
            observe(PROBES[probe], ports["gate"], 60),
            observe(PROBES[probe], ports["nginx"], 2),
        )
        if gated != direct:
            print(f"{name}, {probe}:\n  direct {direct}\n  gate   {gated}")
        # nginx changes headers by design, so only its statuses and bodies count.
        return gated != direct, gist(proxied) != gist(direct)

    by_gate, by_nginx = map(sum, zip(*await asyncio.gather(*map(differs, PROBES))))
    print(
        f"{name}: of {len(PROBES)} probes, the gate alters {by_gate} and nginx {by_nginx}"
    )
    return not by_gate


async def send(
    seed: int, count: int, ports: dict[str, int], failures: Counter[str]
) -> None:
    """Each request goes all three ways in turn, so that all meet the same reloads."""
    choices = random.Random(seed)
    clients = [(way, Client(port)) for way, port in ports.items()]
    for number in range(count):
        method = choices.choices(["GET", "PUT", "POST"], [6, 1, 3])[0]
        fails = choices.random() < 0.01
        target = f"/{'fail' if fails else 'echo'}?{seed}-{number}"
        request = message(method, target, b"" if method == "GET" else b"x" * 200)
        choices.shuffle(clients)
        for way, client in clients:
            response = await client.ask(request)
            if response is None or response.status != (500 if fails else 200):
                failures[f"{way} {'POST' if method == 'POST' else 'other'}"] += 1
            elif not fails and response.body != f"{method} {target}".encode():
                raise SystemExit(f"{way} answered {target} with {response}")
    for _, client in clients:
        client.close()


async def reload(pid: int, period: float, reloads: list[int]) -> None:
    await asyncio.sleep(0.05)
    while True:
        os.kill(pid, signal.SIGHUP)
        reloads.append(pid)
        await asyncio.sleep(period)


async def compare_load(
    name: str, pid: int, ports: dict[str, int], requests: int
) -> bool:
    failures: Counter[str] = Counter()
    reloads: list[int] = []
    count = math.ceil(requests / CLIENTS / BURSTS)
    for burst in range(BURSTS):
        # The next burst arrives just as idle connections are closed.
        await asyncio.sleep(0.995 if burst else 0)
        reloading = asyncio.create_task(
            reload(pid, 3 if "corn" in name else 0.3, reloads)
        )
        seeds = range(burst * CLIENTS, (burst + 1) * CLIENTS)
        await asyncio.gather(*(send(seed, count, ports, failures) for seed in seeds))
        reloading.cancel()
    counts = (
        f"{way} {failures[f'{way} other']} + {failures[f'{way} POST']}" for way in ports
    )
    print(
        f"{name}: {count * CLIENTS * BURSTS} requests each way, {len(reloads)} reloads;",
        f"failed GET and PUT + POST: {', '.join(counts)}",
        flush=True,
    )
    # Any proxy that keeps connections can lose a POST to a reload, so those counts vary by chance.
    ours, theirs = failures["gate POST"], failures["nginx POST"]
    is_chance = ours - theirs <= 3 * math.sqrt(ours + theirs)
    return is_chance and failures["gate other"] <= failures["nginx other"]


def compare(name: str, binary: str, requests: int) -> bool:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        direct, http2 = free_port(), free_port()
        command = upstream_command(name, folder, direct, http2)
        pid = stack.enter_context(serving(command, direct, folder))
        proxied = free_port()
        stack.enter_context(
            serving(nginx_proxy(folder, proxied, direct), proxied, folder)
        )
        gated, is_http2 = free_port(), name == "nginx-h2"
        command = gate(binary, gated, http2 if is_http2 else direct)
        stack.enter_context(
            serving(command + ["--upstream-http2"] * is_http2, gated, folder)
        )

        ports = {"direct": direct, "nginx": proxied, "gate": gated}
        is_faithful = is_http2 or asyncio.run(compare_probes(name, ports))
        return asyncio.run(compare_load(name, pid, ports, requests)) and is_faithful


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a build of insitu")
    parser.add_argument("--requests", type=int, default=1_100_000, help="for each way")
    parser.add_argument("--upstreams", nargs="+", choices=SHARES, default=list(SHARES))
    options = parser.parse_args()
    passed = [
        compare(name, options.binary, round(options.requests * SHARES[name]))
        for name in options.upstreams
    ]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
