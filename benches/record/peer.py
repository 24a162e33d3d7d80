#!/usr/bin/env python3
"""Schemathesis against each version of the shop: `peer.py SHOP_BINARY SECONDS_EACH`.

A fault counts as found if Schemathesis reports a failure that it does not report for the sound shop.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parent.parent / "examples/shop"


def failures(url: str) -> set[tuple[str, str]]:
    """Each as an operation and the title of a check."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "st",
            "run",
            str(EXAMPLE / "openapi.yaml"),
            "--url",
            url,
            "--seed",
            "1",
        ]
        command += ["--max-time", sys.argv[2], "--continue-on-failure", "--no-shrink"]
        command += ["--report", "junit", "--report-junit-path", "report.xml"]
        settings = {
            "SHOP": url,
            "SCHEMATHESIS_HOOKS": str(HERE / "login.py"),
            "NO_PROXY": "*",
        }
        ran = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=False,
        )
        print(" ", *re.findall(r"\d+ generated", ran.stdout), end=" ")
        return {
            (case.get("name", ""), title)
            for case in ElementTree.parse(Path(folder, "report.xml")).iter("testcase")
            for failure in case.iter("failure")
            for title in re.findall(
                r"^- (.+)", failure.text or failure.get("message", ""), re.MULTILINE
            )
        }


variants = re.findall(r"^    (\w+),$", (EXAMPLE / "fault.rs").read_text(), re.MULTILINE)
faults = [re.sub(r"(?<=.)([A-Z])", r"-\1", name).lower() for name in variants]
with subprocess.Popen(
    [sys.argv[1], "--serve", "0"], stdout=subprocess.PIPE, text=True
) as shop:
    try:
        sound = next(iter(shop.stdout or [])).strip().removeprefix("export SHOP=")
        anyway, found = failures(sound), 0
        print(f"the sound shop: {sorted(anyway)}", flush=True)
        for fault in faults:
            own = failures(sound.removesuffix("sound") + fault) - anyway
            print(f"{fault}: {sorted(own)}", flush=True)
            found += bool(own)
        print(f"Schemathesis found {found} of {len(faults)} faults.")
    finally:
        shop.kill()
