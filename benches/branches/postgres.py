#!/usr/bin/env python3
"""What a branch of PostgreSQL costs: `benches/branches/postgres.py [--scales 10 137] INSITU`.

Each scale is a pgbench database, of 15 MB a unit, in a server of this script's own. For each it times
a run's first branch and its further ones, as the agent logs them. On the last it also times
`pg_dump | psql`, and compares pgbench's latency during branching with the pauses in between.
"""

import argparse
import os
import re
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"))
# PostgreSQL refuses to run as root.
ACCOUNT: dict[str, Any] = {"user": 65534, "group": 65534} if os.geteuid() == 0 else {}
ROUNDS = 5


def run(*command: object, **options: Any) -> str:
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    if done.returncode:
        raise SystemExit(f"{command}:\n{done.stdout}{done.stderr}")
    return str(done.stdout).strip()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def daemon(
    command: Sequence[object],
    log: Path,
    ready: str,
    stop: int = signal.SIGTERM,
    **options: Any,
) -> Iterator[None]:
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=output, **options
        )
    try:
        while ready not in log.read_text():
            if process.poll() is not None:
                raise SystemExit(log.read_text())
            time.sleep(0.05)
        yield
    finally:
        process.send_signal(stop)
        process.wait()


@contextmanager
def postgres() -> Iterator[str]:
    """Yields the address of an empty database."""
    with tempfile.TemporaryDirectory() as folder:
        if ACCOUNT:
            shutil.chown(folder, **ACCOUNT)
        run(
            PROGRAMS / "initdb",
            *["-N", "-A", "trust", "-U", "postgres", "-D", "data"],
            cwd=folder,
            **ACCOUNT,
        )
        port = free_port()
        server = [
            PROGRAMS / "postgres",
            *f"-D data -h 127.0.0.1 -p {port} -k . -F".split(),
        ]
        with daemon(
            server,
            Path(folder, "log"),
            "ready to accept",
            signal.SIGQUIT,
            cwd=folder,
            **ACCOUNT,
        ):
            yield f"postgres://127.0.0.1:{port}/postgres"


class Insitu:
    def __init__(self, binary: Path, folder: Path, stack: ExitStack) -> None:
        self.cores = os.sched_getaffinity(0)
        self.binary, self.folder, self.log = binary, folder, folder / "agent.log"
        self.env = {"PATH": os.environ["PATH"], "INSITU_HOME": str(folder / "home")}
        listen = f"127.0.0.1:{free_port()}"
        coordinator = [binary, "coordinator", "--listen", listen]
        stack.enter_context(
            daemon(coordinator, folder / "coordinator.log", "listening", env=self.env)
        )
        self.env["INSITU_COORDINATOR"] = f"http://{listen}"
        stack.enter_context(
            daemon(
                [binary, "agent", "--name", "node", "--capacity", "slot=1"],
                self.log,
                "connected to",
                env=self.env,
            )
        )

    def branch(self, address: str, tests: int) -> tuple[int, list[int]]:
        """Returns the milliseconds until the first test's branch was ready, and each further one's."""
        script = 'psql -U postgres "$INSITU_ADDRESS" -c "delete from pgbench_history"'
        test = f"{{ covers: db, steps: [exec: {{ command: [sh, -c, '{script}'] }}] }}"
        # Each branch takes the agent's one slot, so that they start one after another.
        system = f"components:\n  db: {{ address: '{address}', duplicate: {{ branch: {{}}, needs: {{ slot: 1 }} }} }}\ntests:\n"
        (self.folder / "insitu.yaml").write_text(
            system + "".join(f"  t{n}: {test}\n" for n in range(tests))
        )
        before = len(self.log.read_text())
        cores = ",".join(map(str, self.cores))
        run("taskset", "-c", cores, self.binary, "run", cwd=self.folder, env=self.env)
        log = self.log.read_text()[before:]
        [fill], starts = (
            [int(ms) for ms in re.findall(rf"{event}.*ms=(\d+)", log)]
            for event in ("copied a live store", "started a branch")
        )
        return fill + starts[0], starts[1:]


def report(what: str, figure: str) -> None:
    print(
        f"{what:<44}{figure:<44}load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores",
        flush=True,
    )


def spread(times: list[int]) -> str:
    return f"{statistics.median(times):.0f} ms ({min(times)} to {max(times)})"


def dump_and_restore(live: str) -> None:
    with postgres() as target:
        began = time.monotonic()
        pipe = '"$0/pg_dump" "$1" | "$0/psql" -q -v ON_ERROR_STOP=1 "$2"'
        run("bash", "-o", "pipefail", "-c", pipe, PROGRAMS, live, target)
        report("pg_dump | psql", f"{time.monotonic() - began:.1f} s")


def latency(insitu: Insitu, live: str) -> None:
    """Runs with a branch alternate with pauses, under 200 transactions a second."""
    busy = []
    traffic = [
        str(PROGRAMS / "pgbench"),
        *["-n", "-c", "4", "-R", "200", "-T", "70", "-l"],
        live,
    ]
    with subprocess.Popen(
        traffic, cwd=insitu.folder, stdout=subprocess.DEVNULL
    ) as pgbench:
        time.sleep(5)
        measured_from = time.time()
        while pgbench.poll() is None:
            began = time.time()
            insitu.branch(live, 1)
            busy.append((began, time.time()))
            time.sleep(time.time() - began)
    during: list[float] = []
    between: list[float] = []
    for line in next(insitu.folder.glob("pgbench_log.*")).read_text().splitlines():
        _, _, micros, _, seconds, fraction, *_ = map(int, line.split())
        at = seconds + fraction / 1e6
        if at > measured_from:
            (
                during if any(start <= at <= end for start, end in busy) else between
            ).append(micros / 1000)
    for what, times in (
        ("between branches", between),
        (f"during {len(busy)} branches", during),
    ):
        cuts = statistics.quantiles(times, n=100)
        report(
            f"pgbench {what}",
            f"p50 {cuts[49]:.2f} ms, p99 {cuts[98]:.2f} ms, of {len(times)}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("insitu", type=lambda path: Path(path).resolve())
    parser.add_argument("--scales", type=int, nargs="+", default=[10, 137])
    parser.add_argument(
        "--apart", action="store_true", help="keep insitu off the live server's core"
    )
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    os.environ["PGUSER"] = "postgres"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        own, others = (cores[1:], cores[:1]) if arguments.apart else (cores, cores)
        os.sched_setaffinity(0, own)
        insitu = Insitu(arguments.insitu, folder, stack)
        os.sched_setaffinity(0, others)
        live = stack.enter_context(postgres())
        for scale in arguments.scales:
            run(PROGRAMS / "pgbench", "-i", "-I", "dtGvpf", "-s", scale, live)
            run(PROGRAMS / "psql", live, "-c", "checkpoint")
            os.sync()
            size = run(
                PROGRAMS / "psql",
                live,
                "-Atc",
                "select pg_size_pretty(pg_database_size('postgres'))",
            )
            rounds = [insitu.branch(live, 3) for _ in range(ROUNDS)]
            report(f"first branch of {size}", spread([first for first, _ in rounds]))
            report(
                "each further test's",
                spread([ms for _, further in rounds for ms in further]),
            )
        latency(insitu, live)
        dump_and_restore(live)


if __name__ == "__main__":
    main()
