#!/usr/bin/env python3
"""Follows each guide in an empty folder: `.ci/guides.py INSITU_BINARY [GUIDE...]`.

The `sh` blocks of a guide run in one shell, and every command must succeed. A command that ends in
`# exits N` must exit so instead, and one that ends in `# prints "TEXT"` must print that text.
Any other block that starts with `# FILE` is written to that file. `sh no-run` is skipped.
"""

import argparse
import contextlib
import io
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SECONDS_PER_GUIDE = 120

PRELUDE = """
set -e
exits() {
  local status=0
  eval "$2" || status=$?
  [ "$status" = "$1" ] || { echo "exited $status, not $1: $2"; return 1; }
}
prints() {
  local output
  output=$(eval "$2") || { echo "$output"; return 1; }
  grep -qF -- "$1" <<<"$output" || { echo "$output"; echo "did not print $1: $2"; return 1; }
}
"""


def checked(line: str) -> str:
    claim = re.fullmatch(r'(.*\S) +# (exits|prints) "?(.*?)"?', line)
    return shlex.join([claim[2], claim[3], claim[1]]) if claim else line


def script(guide: str) -> str:
    parts = []
    for language, block in re.findall(
        r"^```(.*)\n((?:.*\n)*?)```$", guide, re.MULTILINE
    ):
        if language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                parts += [shlex.join(["echo", f"$ {line}"]), checked(line)]
        elif name := re.match(r"# (\S+\.\w+)\n", block):
            parts.append(f"printf %s {shlex.quote(block)} >{name[1]}")
    return "\n".join(parts)


def with_free_ports(text: str) -> str:
    ports = set(re.findall(r"(?:127\.0\.0\.1|0\.0\.0\.0):(\d+)", text))
    with contextlib.ExitStack() as stack:
        # All stay bound until the last is chosen, so that they differ.
        held = {port: stack.enter_context(socket.socket()) for port in ports}
        for listener in held.values():
            listener.bind(("127.0.0.1", 0))
        free = {port: str(listener.getsockname()[1]) for port, listener in held.items()}
    return re.sub(r"\b\d+\b", lambda number: free.get(number[0], number[0]), text)


@contextlib.contextmanager
def compose(folder: Path, env: dict[str, str]) -> Iterator[str]:
    """Provides `docker compose`, and an image to stand in for busybox, as CI pulls none."""
    plugins = Path(env["DOCKER_CONFIG"], "cli-plugins")
    plugins.mkdir(parents=True)
    (plugins / "docker-compose").symlink_to(shutil.which("docker-compose") or "missing")
    needed = re.compile(
        r"\./(bin|lib|lib64|.*/(busybox|ld-linux[^/]*|lib(c|resolv)\.so\.\d))"
    )
    files = io.BytesIO()
    with (
        tarfile.open(os.environ["INSITU_TEST_DEBIAN"]) as debian,
        tarfile.open(fileobj=files, mode="w") as small,
    ):
        for member in debian:
            if needed.fullmatch(member.name):
                small.addfile(
                    member, debian.extractfile(member) if member.isfile() else None
                )
    image = folder.name

    def docker(*arguments: str, stdin: bytes = b"") -> None:
        command = ["docker", *arguments]
        subprocess.run(
            command, input=stdin, cwd=folder, env=env, capture_output=True, check=True
        )

    docker("import", "-", image, stdin=files.getvalue())
    try:
        yield image
    finally:
        docker("compose", "--project-name", folder.name, "down", "--timeout", "0")
        docker("rmi", image)


def run(commands: str, folder: Path, env: dict[str, str]) -> str | None:
    """Returns the output if the commands fail. Ends whatever they left running."""
    with tempfile.TemporaryFile("w+") as output:
        shell = subprocess.Popen(
            ["bash", "-c", PRELUDE + commands],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            outcome = f"exit code {shell.wait(SECONDS_PER_GUIDE)}"
        except subprocess.TimeoutExpired:
            outcome = "timed out"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        return None if shell.wait() == 0 else output.read() + outcome


def follow(commands: str, binary: Path) -> str | None:
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = scratch / f"guide-{uuid.uuid4().hex[:8]}"
        folder.mkdir()
        env = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith("INSITU_")
        }
        env["PATH"] = f"{binary.parent}:{env['PATH']}"
        env["INSITU_HOME"] = str(scratch / "state")
        env["DOCKER_CONFIG"] = str(scratch / "docker")
        commands = with_free_ports(commands.replace("coordinator.example", "127.0.0.1"))
        (scratch / "insitu").symlink_to(ROOT)
        commands = commands.replace("~/insitu", "../insitu")
        if "docker compose" in commands:
            image = stack.enter_context(compose(folder, env))
            commands = commands.replace("image: busybox", f"image: {image}")
        return run(commands, folder, env)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("guides", type=Path, nargs="*")
    arguments = parser.parse_args()
    outcomes = []
    for guide in arguments.guides or sorted(ROOT.glob("docs/guides/*.md")):
        if commands := script(guide.read_text()):
            failure = follow(commands, arguments.binary.resolve(strict=True))
            print(
                f"{guide.name}: " + (f"FAILED\n{failure}" if failure else "ok"),
                flush=True,
            )
            outcomes.append(failure is None)
        else:
            print(f"{guide.name}: nothing to run")
    return 0 if outcomes and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
