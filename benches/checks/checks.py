#!/usr/bin/env python3
"""Compares insitu with Hurl and k6 on the same checks against nginx, and times each kind of step."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

TESTS = 100

NGINX = r"""
daemon off; master_process off; pid pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 1000000000; default_type application/json;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{http1}; listen 127.0.0.1:{http2} http2;
        location ~ ^/items/(\d+)$ {{ return 200 '{{"id": $1, "name": "item $1", "tags": ["a", "b"]}}'; }}
    }}
}}
"""
K6 = """
import http from 'k6/http';
import {{ check }} from 'k6';
import execution from 'k6/execution';
export const options = {{ vus: {users}, iterations: {tests}, thresholds: {{ checks: ['rate==1'] }} }};
export default function () {{
  const first = execution.scenario.iterationInTest * {each};
  for (let id = first; id < first + {each}; id++) {{
    // One name for all URLs, or k6 would keep a time series for each.
    const reply = http.get(`{address}/items/${{id}}`, {{ tags: {{ name: 'item' }} }});
    check(reply, {{ item: (reply) => reply.status === 200 && reply.json('id') === id }});
  }}
}}
"""
PROTO = """syntax = "proto3"; package etcdserverpb;
service KV { rpc Range(Key) returns (Found); }
message Key { bytes key = 1; }
message Found { int64 count = 4; }
"""


@dataclass
class Cost:
    cpu: float
    wall: float
    mebibytes: float


def measure(command: list[str], folder: Path, rounds: int) -> Cost:
    """The median cost of the whole process. GNU time reads the peak, as Python's own would count."""
    costs = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
            peak = Path(home, "peak")
            env = {
                "PATH": os.environ["PATH"],
                "HOME": home,
                "INSITU_HOME": f"{home}/insitu",
            }
            started = time.perf_counter()
            timed = ["time", "--format=%M", f"--output={peak}", *command]
            child = subprocess.Popen(
                timed, cwd=folder, env=env, stdout=output, stderr=output
            )
            _, status, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - started
            if status != 0:
                output.seek(0)
                raise SystemExit(
                    f"{command[0]} did not pass:\n{output.read().decode()[-2000:]}"
                )
            costs.append(
                Cost(
                    usage.ru_utime + usage.ru_stime, wall, int(peak.read_text()) / 1024
                )
            )
    return Cost(
        statistics.median(cost.cpu for cost in costs),
        statistics.median(cost.wall for cost in costs),
        statistics.median(cost.mebibytes for cost in costs),
    )


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serving(command: str, port: int, folder: Path) -> Iterator[None]:
    server = subprocess.Popen(
        command.split(),
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if server.poll() is not None:
                raise SystemExit(f"cannot start: {command}")
            time.sleep(0.01)
        yield
    finally:
        server.kill()
        server.wait()


def write_checks(folder: Path, address: str, checks: int) -> list[str]:
    """Writes the same checks for each tool, and returns the names of Hurl's files."""
    tests = min(TESTS, checks)
    each = checks // tests
    head = f"components:\n  shop: {{ address: {address} }}\ntests:\n"
    steps, tables, hurl_files = [head], [head], []
    for test in range(tests):
        ids = range(test * each, (test + 1) * each)
        opening = f"  test-{test}:\n    covers: shop\n    timeout: 2m\n"
        steps.append(opening + "    steps:\n")
        steps += (
            f"      - http: {{ path: /items/{n} }}\n        expect: {{ status: 200, json: {{ $.id: {n} }} }}\n"
            for n in ids
        )
        tables.append(opening + "    parameters:\n")
        tables += (f"      - id: {n}\n" for n in ids)
        tables.append(
            "    steps:\n      - http: /items/{{ id }}\n        expect: { status: 200, json: { $.id: '{{ id }}' } }\n"
        )
        hurl_files.append(f"{test}.hurl")
        entries = (
            f'GET {address}/items/{n}\nHTTP 200\n[Asserts]\njsonpath "$.id" == {n}\n'
            for n in ids
        )
        (folder / hurl_files[-1]).write_text("".join(entries))
    (folder / "steps.yaml").write_text("".join(steps))
    (folder / "tables.yaml").write_text("".join(tables))
    (folder / "k6.js").write_text(
        K6.format(users=min(8, tests), tests=tests, each=each, address=address)
    )
    return hurl_files


def compare(
    insitu: str, folder: Path, address: str, checks: int, rounds: int, peers: bool
) -> None:
    hurl_files = write_checks(folder, address, checks)
    tools = {
        "insitu, steps written out": [insitu, "run", "-f", "steps.yaml"],
        "insitu, parameter tables": [insitu, "run", "-f", "tables.yaml"],
    }
    if peers:
        tools["Hurl"] = ["hurl", "--no-output", *hurl_files]
        tools["Hurl --test"] = ["hurl", "--test", *hurl_files]
        tools["k6"] = [
            "k6",
            "run",
            "--quiet",
            "--no-usage-report",
            "--address=",
            "k6.js",
        ]
    print(f"\n| {checks:,} checks | CPU s | wall s | MiB |\n|---|---|---|---|")
    for name, command in tools.items():
        cost = measure(command, folder, rounds)
        print(
            f"| {name} | {cost.cpu:.3f} | {cost.wall:.3f} | {cost.mebibytes:.0f} |",
            flush=True,
        )


def time_kinds(insitu: str, folder: Path, http1: int, http2: int, rounds: int) -> None:
    """The cost of one more step is the difference between a test of many and a test of one."""
    redis, mqtt, etcd, etcd_peers = (free_port() for _ in range(4))
    (folder / "broker.conf").write_text(
        f"listener {mqtt} 127.0.0.1\nallow_anonymous true\n"
    )
    (folder / "kv.proto").write_text(PROTO)
    local = "127.0.0.1"
    item = {"expect": {"json": {"$.id": 7}}}
    count = {"expect": {"json": {"$.count": 0}}}
    range_call = {
        "method": "etcdserverpb.KV/Range",
        "proto": "kv.proto",
        "json": {"key": "YQ=="},
    }
    pong = {"expect": {"body": "+PONG\r\n"}}
    kinds: list[tuple[str, str, int, list[dict[str, object]]]] = [
        ("`http`, nginx", f"http://{local}:{http1}", 5000, [{"http": "/items/7", **item}]),
        ("`http` with HTTP/2, nginx", f"http://{local}:{http2}", 5000, [{"http": {"path": "/items/7", "http2": True}, **item}]),
        ("`grpc` health, etcd", f"grpc://{local}:{etcd}", 2000, [{"grpc": "health"}]),
        ("`grpc` by `.proto`, etcd", f"grpc://{local}:{etcd}", 2000, [{"grpc": range_call, **count}]),
        ("`tcp`, Redis", f"tcp://{local}:{redis}", 5000, [{"tcp": "PING\r\n", **pong}]),
        ("`mqtt` publish and await, Mosquitto", f"mqtt://{local}:{mqtt}", 2000,
         [{"mqtt": {"publish": "a", "body": "b"}}, {"mqtt": {"await": "a"}, "expect": {"body": "b"}}]),
        ("`exec` of `true`", f"http://{local}:{http1}", 200, [{"exec": {"command": "true"}}]),
        ("`sync` of two parts", f"http://{local}:{http1}", 2000, [{"sync": "here"}]),
    ]  # fmt: skip
    etcd_url = f"http://{local}:{etcd}"
    servers = {
        redis: f"redis-server --bind {local} --port {redis}",
        mqtt: "mosquitto -c broker.conf",
        etcd: f"etcd --listen-client-urls {etcd_url} --advertise-client-urls {etcd_url} "
        f"--listen-peer-urls http://{local}:{etcd_peers}",
    }

    def cost_of(address: str, steps: list[dict[str, object]]) -> Cost:
        test: dict[str, object] = {
            "covers": "it",
            "read_only": True,
            "timeout": "2m",
            "steps": steps,
        }
        if "sync" in steps[0]:
            test["parallel"] = {"other": {"steps": [*steps, {"http": "/items/7"}]}}
        system = {"components": {"it": {"address": address}}, "tests": {"kind": test}}
        (folder / "kind.yaml").write_text(json.dumps(system))
        return measure([insitu, "run", "-f", "kind.yaml"], folder, rounds)

    with ExitStack() as running:
        for port, command in servers.items():
            running.enter_context(serving(command, port, folder))
        print(
            "\n| step | a run of one, ms | each further, CPU µs | wall µs |\n|---|---|---|---|"
        )
        for name, address, times, steps in kinds:
            one, many = cost_of(address, steps), cost_of(address, steps * (times + 1))
            cpu, wall = (
                (many.cpu - one.cpu) / times * 1e6,
                (many.wall - one.wall) / times * 1e6,
            )
            print(
                f"| {name} | {one.wall * 1e3:.0f} | {cpu:.0f} | {wall:.0f} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("insitu", type=Path, help="a release binary")
    parser.add_argument("--checks", type=int, nargs="*", default=[1, 10_000, 100_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--kinds", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    insitu = str(options.insitu.resolve())
    with tempfile.TemporaryDirectory() as scratch:
        folder, http1, http2 = Path(scratch), free_port(), free_port()
        (folder / "nginx.conf").write_text(NGINX.format(http1=http1, http2=http2))
        with serving("nginx -e stderr -p . -c nginx.conf", http1, folder):
            for checks in options.checks:
                compare(
                    insitu,
                    folder,
                    f"http://127.0.0.1:{http1}",
                    checks,
                    options.rounds,
                    options.peers,
                )
            if options.kinds:
                time_kinds(insitu, folder, http1, http2, options.rounds)


if __name__ == "__main__":
    main()
