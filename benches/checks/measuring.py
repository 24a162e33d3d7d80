"""Starts servers, and measures a whole process."""

import os
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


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
        start_new_session=True,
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
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()
