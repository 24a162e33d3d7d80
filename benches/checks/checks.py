#!/usr/bin/env python3
"""Compares insitu with Hurl and k6 on the same checks against nginx, and times each kind of step."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from kinds import time_kinds
from measuring import free_port, measure, serving

TESTS = 100

NGINX = r"""
daemon off; master_process off; pid pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 1000000000; default_type application/json;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{http1}; listen 127.0.0.1:{http2} http2;
        location /xml {{ return 200 '<item id="7"><name>item 7</name></item>'; }}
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


def against(builds: list[str], folder: Path, address: str, rounds: int) -> None:
    """The builds take turns, so that a changing load hits them alike."""
    write_checks(folder, address, 10_000)
    print("\n| 10,000 checks | build | least CPU s | median |\n|---|---|---|---|")
    for file in ("steps.yaml", "tables.yaml"):
        turns = [
            [measure([build, "run", "-f", file], folder, 1).cpu for build in builds]
            for _ in range(rounds)
        ]
        for build, times in zip(builds, zip(*turns)):
            print(f"| {file} | {build} | {min(times):.3f} | {median(times):.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("insitu", type=Path, help="a release binary")
    parser.add_argument("--checks", type=int, nargs="*", default=[1, 10_000, 100_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--kinds", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--against", type=Path, help="an earlier binary")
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
            if options.against:
                builds = [str(options.against.resolve()), insitu]
                against(builds, folder, f"http://127.0.0.1:{http1}", options.rounds)
            if options.kinds:
                time_kinds(insitu, folder, http1, http2, options.rounds)


if __name__ == "__main__":
    main()
