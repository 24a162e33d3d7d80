"""Runs insitu and its peers on placement problems, checks every answer, and prints a table.

A problem is FAMILY-TESTERS-SEED, a JSON problem, an OR-Library .txt file, or a folder of such files.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from instances import Json, generate, or_library
from judge import rank

PEER_SECONDS = 10


class Result(NamedTuple):
    rank: tuple[int, int]
    proved: bool
    milliseconds: float

    def __str__(self) -> str:
        proof = ", proved" if self.proved else ""
        return f"{self.rank[0]} / {self.rank[1]}{proof}, {self.milliseconds:.5g} ms"


def problems(names: list[str]) -> Iterator[tuple[str, Json]]:
    for path in map(Path, names):
        if path.is_dir():
            files = [*path.glob("*.json"), *path.glob("*.txt")]
            yield from problems(sorted(map(str, files)))
        elif path.suffix == ".json":
            yield path.stem, json.loads(path.read_text())
        else:
            yield (
                path.stem,
                or_library(path) if path.suffix == ".txt" else generate(path.name),
            )


def time_limit(problem: Json) -> str:
    testers = len(problem["testers"])
    if testers > 10_000:
        return "2s"
    return (
        "100ms" if testers <= 1_000 and "options" not in problem["testers"][0] else "1s"
    )


def measure(
    problem: Json, command: list[str], answer_file: Path, reuse: bool = False
) -> Result:
    if not (reuse and answer_file.exists()):
        answer_file.write_bytes(subprocess.check_output(command))
    answer = json.loads(answer_file.read_text())
    placed, profit = rank(problem, answer["assignment"])
    if answer.get("profit", profit) != profit:
        raise ValueError(
            f"{answer_file} claims a profit of {answer['profit']}, not {profit}"
        )
    return Result((placed, profit), answer["status"] == "optimal", answer["solve_ms"])


def compare(name: str, problem: Json, args: argparse.Namespace) -> dict[str, Result]:
    folder = args.folder / name
    folder.mkdir(parents=True, exist_ok=True)
    file, text = folder / "problem.json", json.dumps(problem)
    unchanged = file.exists() and file.read_text() == text
    file.write_text(text)
    place = [args.insitu, "place", str(file), "--json"]
    greedy = [*place, "--solver", "greedy", "--time-limit", "60s"]
    results = {
        "greedy": measure(problem, greedy, folder / "greedy"),
        "insitu": measure(
            problem, [*place, "--time-limit", time_limit(problem)], folder / "insitu"
        ),
    }
    for peer in args.peers:
        script = [sys.executable, str(Path(__file__).with_name("peers.py")), peer]
        command = [*script, str(file), str(folder / "greedy"), str(PEER_SECONDS)]
        results[peer] = measure(
            problem, command, folder / peer, args.reuse and unchanged
        )
    best = max(result.rank for result in results.values())
    if any(result.proved and result.rank < best for result in results.values()):
        raise ValueError(
            f"{name}: an answer beats one that was called optimal: {results}"
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+")
    parser.add_argument("--insitu", default="target/release/insitu")
    parser.add_argument("--peers", nargs="*", choices=["cpsat", "highs"], default=[])
    parser.add_argument("--folder", type=Path, default=Path("target/placement"))
    parser.add_argument(
        "--reuse", action="store_true", help="keep the peers' earlier answers"
    )
    args = parser.parse_args()
    print("| problem | greedy | insitu |", *(f"{peer} |" for peer in args.peers))
    print("|---" * (3 + len(args.peers)) + "|")
    proofs: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for name, problem in problems(args.problems):
        results = compare(name, problem, args)
        print("|", " | ".join([name, *map(str, results.values())]), "|", flush=True)
        ours = results["insitu"]
        for peer in args.peers if ours.proved else []:
            group = f"{name.rpartition('-')[0] or name}, {peer}"
            proofs[group].append((ours.milliseconds, results[peer].milliseconds))
    print(
        "\nGeometric means where insitu has a proof; a peer without one counts its whole time:"
    )
    for group, times in proofs.items():
        mine, theirs = map(statistics.geometric_mean, zip(*times, strict=True))
        print(f"{group}: {mine:.3g} ms against {theirs:.3g} ms, {len(times)} problems")


if __name__ == "__main__":
    main()
