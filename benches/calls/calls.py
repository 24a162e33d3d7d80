#!/usr/bin/env python3
"""What watching for undeclared calls catches, and what it costs: `calls.py INSITU [ROUNDS]`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

INSITU = os.path.abspath(sys.argv[1])
ROUNDS = int(sys.argv[2]) if len(sys.argv) > 2 else 50
SERVICE = str(Path(__file__).with_name("service.py"))
CLIENT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
WATCH_SECONDS = 40


class World(ExitStack):
    """`front` calls `mail` on each write, unless it is told not to, and the file never says so."""

    def __init__(self, hold_ms: float, calls: bool = True) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.environment = {"INSITU_HOME": str(self.folder / "home")}
        self.mail = self.start(sys.executable, SERVICE, str(hold_ms))[1]
        peers = [self.mail] if calls else []
        self.front = self.start(sys.executable, SERVICE, "0", *peers)[1]
        self.write(with_mail=True)

    def start(self, *command: str, ready: str = "") -> tuple[int, str]:
        """Returns the process's id, and what follows `ready` in its output."""
        process = subprocess.Popen(
            command,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        line = next(line for line in process.stdout or [] if ready in line)
        return process.pid, line[line.index(ready) + len(ready) :].strip()

    def write(self, with_mail: bool, method: str = "POST") -> None:
        front = {"address": f"127.0.0.1:{self.front}", "test_aware": True}
        mail = {"mail": {"address": f"127.0.0.1:{self.mail}"}} if with_mail else {}
        test = {"covers": "front", "steps": {"http": {"method": method, "path": "/"}}}
        system = {"components": {"front": front, **mail}, "tests": {"write": test}}
        (self.folder / "insitu.yaml").write_text(json.dumps(system))

    def insitu(self, *words: str) -> Any:
        done = subprocess.run(
            [INSITU, *words, "--json"],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            check=False,
        )
        return json.loads(done.stdout)

    def post(self) -> None:
        CLIENT.open(f"http://127.0.0.1:{self.front}/", b"").close()


def first_call_in_a_test(hold_ms: float) -> None:
    outcomes: Counter[str] = Counter()
    for _ in range(ROUNDS):
        with World(hold_ms) as world:
            test = world.insitu("run")["tests"][0]
            if test["verdict"] == "pass":
                outcomes["passed"] += 1
            else:
                is_marked = "was seen to call" in test["reason"]
                outcomes["marked" if is_marked else "suspected"] += 1
    print(f"a call first made by the test, held {hold_ms} ms: {dict(outcomes)}")


def cost_to_a_run() -> None:
    times: dict[bool, list[float]] = {False: [], True: []}
    with World(0, calls=False) as world:
        for is_watched in [False, True] * ROUNDS:
            world.write(with_mail=is_watched)
            run = world.insitu("run")
            assert run["verdict"] == "pass", run
            times[is_watched].append(run["duration_ms"])
    without, watched = (statistics.median(times[it]) for it in (False, True))
    print(f"a sound run: {without:.1f} ms with nothing to watch, else {watched:.1f} ms")


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def coordinator_watching(with_mail: bool) -> None:
    with World(2) as world:
        serve = [INSITU, "coordinator", "--listen", "127.0.0.1:0"]
        url = world.start(*serve, ready="listening on ")[1].split()[0]
        world.environment["INSITU_COORDINATOR"] = url
        agent, _ = world.start(INSITU, "agent", "--name", "only", ready="connected")
        world.write(with_mail, method="GET")
        world.insitu("apply")
        world.write(with_mail)
        began, used, found = time.monotonic(), cpu_seconds(agent), None
        while (now := time.monotonic() - began) < WATCH_SECONDS:
            for _ in range(20):
                world.post()
                time.sleep(0.048)
            if with_mail and found is None and world.insitu("plan")["skipped"]:
                found = round(now + 1)
        share = (cpu_seconds(agent) - used) / now
        what = f"found a 2 ms call after {found} s" if with_mail else "watched nothing"
        print(f"at 20 calls a second, an agent {what}, with {share:.2%} of a core")


for hold in (0, 1, 5):
    first_call_in_a_test(hold)
cost_to_a_run()
coordinator_watching(with_mail=False)
coordinator_watching(with_mail=True)
