#!/usr/bin/env python3
"""Compares the gate with a one-thread HAProxy and nginx, under wrk, before the same upstream."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from servers import (
    ENDLESS_KEEPALIVE,
    ONE_PROCESS,
    free_port,
    gate,
    nginx,
    nginx_proxy,
    serving,
)

# Each proxy has a core to itself; wrk and the upstream share another.
PROXY_CORE, OTHER_CORE = sorted(os.sched_getaffinity(0))[:2]

HAPROXY = """
global
    nbthread 1
    maxconn 2048
listen proxy
    mode {mode}
    timeout connect 5s
    timeout client 30s
    timeout server 30s
    bind 127.0.0.1:{port}
    server upstream 127.0.0.1:{upstream}
"""
WRK_REPORT = """
done = function(summary, latency)
  local e = summary.errors
  io.write(string.format("[%d, %d, %d]\\n", summary.requests, latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""
WRK_POST = 'wrk.method, wrk.body = "POST", string.rep("x", 200)'
BROWSER_HEADERS = [
    "user-agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "accept: application/json, text/plain, */*",
    "accept-language: en-GB,en;q=0.5",
    "referer: https://clinic.example/patients",
    "cookie: session=" + "a" * 64,
    "traceparent: 00-" + "1" * 32 + "-" + "2" * 16 + "-01",
    "baggage: tenant=7,region=north",
    "connection: keep-alive",
]


@dataclass
class Sample:
    cpu_us: float
    p99_us: float
    per_second: float


def pinned(core: int, command: list[str]) -> list[str]:
    return ["taskset", "-c", str(core), *command]


def proxy_command(name: str, folder: Path, port: int, upstream: int) -> list[str]:
    if name == "nginx":
        return nginx_proxy(folder, port, upstream)
    if name.startswith("haproxy-"):
        config = folder / f"{port}.cfg"
        mode = name.removeprefix("haproxy-")
        config.write_text(HAPROXY.format(mode=mode, port=port, upstream=upstream))
        return ["haproxy", "-db", "-f", str(config)]
    return gate(name, port, upstream)


def cpu_ns(pid: int) -> int:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads)


def peak_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def measure(wrk: list[str], seconds: int, pid: int, port: int) -> Sample:
    before = cpu_ns(pid)
    command = pinned(OTHER_CORE, [*wrk, f"-d{seconds}", f"http://127.0.0.1:{port}/"])
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    requests, p99_us, errors = json.loads(output.splitlines()[-1])
    if errors:
        raise SystemExit(f"{errors} requests failed:\n{output}")
    return Sample((cpu_ns(pid) - before) / 1000 / requests, p99_us, requests / seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", nargs="+", help="release builds of insitu")
    parser.add_argument(
        "--peers", nargs="*", default=["haproxy-http", "nginx", "haproxy-tcp"]
    )
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=1)
    parser.add_argument("--connections", type=int, default=32)
    parser.add_argument("--body", type=int, default=40, help="bytes in each response")
    parser.add_argument(
        "--browser", action="store_true", help="send a browser's headers"
    )
    parser.add_argument("--post", action="store_true", help="send POSTs of 200 bytes")
    options = parser.parse_args()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "report.lua").write_text(WRK_REPORT + WRK_POST * options.post)
        wrk = [
            "wrk",
            "-t1",
            f"-c{options.connections}",
            "-s",
            str(folder / "report.lua"),
        ]
        wrk += [f"-H{header}" for header in BROWSER_HEADERS if options.browser]

        (folder / "body").write_text("x" * options.body)
        small = f'return 200 "{"x" * options.body}";'
        action = (
            small if options.body < 4000 else f"root {folder}; try_files /body =404;"
        )
        upstream = free_port()
        command = nginx(
            folder,
            upstream,
            f"location / {{ {action} }}",
            ENDLESS_KEEPALIVE,
            ONE_PROCESS,
        )
        stack.enter_context(serving(pinned(OTHER_CORE, command), upstream, folder))

        proxies: dict[str, tuple[int, int]] = {}
        for name in options.binaries + options.peers:
            port = free_port()
            command = proxy_command(name, folder, port, upstream)
            proxies[name] = (
                stack.enter_context(serving(pinned(PROXY_CORE, command), port, folder)),
                port,
            )

        # Taking turns spreads the machine's noise evenly.
        samples: dict[str, list[Sample]] = {name: [] for name in proxies}
        for _ in range(options.rounds):
            for name, (pid, port) in proxies.items():
                samples[name].append(measure(wrk, options.seconds, pid, port))

        print(f"{'median':32}{'CPU µs':>8}{'p99 µs':>8}{'req/s':>8}{'peak MiB':>10}")
        for name, taken in samples.items():
            cpu = statistics.median(sample.cpu_us for sample in taken)
            p99 = statistics.median(sample.p99_us for sample in taken)
            rate = statistics.median(sample.per_second for sample in taken)
            print(
                f"{name[-31:]:32}{cpu:8.1f}{p99:8.0f}{rate:8.0f}{peak_mib(proxies[name][0]):10.1f}"
            )


if __name__ == "__main__":
    main()
