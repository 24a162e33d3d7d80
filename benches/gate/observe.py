#!/usr/bin/env python3
"""Measures what `observe` and a monitor add to a gate's CPU for each request."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from proxy import (
    BROWSER_HEADERS,
    OTHER_CORE,
    PROXY_CORE,
    WRK_REPORT,
    Sample,
    cpu_ns,
    measure,
    pinned,
)
from servers import ENDLESS_KEEPALIVE, ONE_PROCESS, free_port, gate, nginx, serving

SYSTEMS = {
    "observing": "components: {{ bench: {{ address: '127.0.0.1:{port}', observe: {time}s }} }}",
    "monitoring": """components: {{ bench: {{ address: '127.0.0.1:{port}' }} }}
monitors:
  priced:
    when: {{ at: bench, path: / }}
    always: {{ json: {{ '$[0].cents': {{ min: 0 }} }} }}
    for: {time}s""",
}
# For a run to open its tap, and for the rounds' own overhead.
START_SECONDS = 2
SPARE = 1.3


def start_run(binary: str, home: Path, system: str) -> subprocess.Popen[str]:
    (home / "insitu.yaml").write_text(system)
    return subprocess.Popen(
        pinned(OTHER_CORE, [binary, "run", "--json", "-f", str(home / "insitu.yaml")]),
        env={**os.environ, "INSITU_HOME": str(home)},
        stdout=subprocess.PIPE,
        text=True,
    )


def requests_seen(run: subprocess.Popen[str]) -> int:
    result = json.loads(run.communicate()[0])["observations"][0]
    seen = int(result.get("measures", {}).get("requests", result["checks"]))
    if seen == 0:
        raise SystemExit(f"nothing was seen: {result['reason']}")
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of insitu")
    parser.add_argument("--against", help="another build, whose gate is measured too")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--items", type=int, default=1, help="in each JSON reply")
    parser.add_argument(
        "--pause",
        type=int,
        default=0,
        help="ms between a connection's requests; from 32 on, every one is copied",
    )
    options = parser.parse_args()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pause = f"delay = function() return math.random(1, {2 * options.pause}) end"
        (folder / "report.lua").write_text(WRK_REPORT + pause * (options.pause > 0))
        wrk = ["wrk", "-t1", "-c32", "-s", str(folder / "report.lua")]
        wrk += [f"-H{header}" for header in BROWSER_HEADERS]
        item = {"id": 7, "sku": "lamp", "cents": 1999}
        (folder / "body").write_text(json.dumps([item] * options.items))
        upstream = free_port()
        site = f"default_type application/json; root {folder}; try_files /body =404;"
        command = nginx(folder, upstream, site, ENDLESS_KEEPALIVE, ONE_PROCESS)
        stack.enter_context(serving(pinned(OTHER_CORE, command), upstream, folder))

        binaries = {"idle": options.binary, **dict.fromkeys(SYSTEMS, options.binary)}
        binaries |= {"the other build": options.against} if options.against else {}
        seconds = int(options.rounds * len(binaries) * SPARE) + 2 * START_SECONDS
        gates: dict[str, tuple[int, int]] = {}
        runs: dict[str, subprocess.Popen[str]] = {}
        for name, binary in binaries.items():
            home, port = Path(tempfile.mkdtemp(dir=folder)), free_port()
            command = pinned(PROXY_CORE, gate(binary, port, upstream))
            gates[name] = stack.enter_context(serving(command, port, home)), port
            if name in SYSTEMS:
                system = SYSTEMS[name].format(port=port, time=seconds)
                runs[name] = start_run(binary, home, system)
                stack.callback(runs[name].kill)
        time.sleep(START_SECONDS)

        # Taking turns spreads the machine's noise evenly.
        before = {name: cpu_ns(run.pid) for name, run in runs.items()}
        samples: dict[str, list[Sample]] = {name: [] for name in gates}
        for _ in range(options.rounds):
            for name, (pid, port) in gates.items():
                samples[name].append(measure(wrk, 1, pid, port))
        spent = {name: cpu_ns(run.pid) - before[name] for name, run in runs.items()}

        print(f"{'median':16}{'gate µs':>9}{'more':>8}{'req/s':>8}", end="")
        print(f"{'copied':>8}{'agent µs':>10}")
        for name, taken in samples.items():
            cpu = statistics.median(sample.cpu_us for sample in taken)
            pairs = zip(taken, samples["idle"], strict=True)
            more = statistics.median(
                own.cpu_us / idle.cpu_us - 1 for own, idle in pairs
            )
            total = sum(sample.per_second for sample in taken)
            print(f"{name:16}{cpu:9.1f}{more:8.1%}{total / len(taken):8.0f}", end="")
            if name in runs:
                copied = requests_seen(runs[name]) / total
                print(f"{copied:8.0%}{spent[name] / 1000 / total:10.1f}", end="")
            print()


if __name__ == "__main__":
    main()
