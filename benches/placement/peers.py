"""Solves a problem's 0/1 model with CP-SAT or HiGHS, and prints the answer as JSON.

Usage: peers.py cpsat|highs PROBLEM START SECONDS, where START is an answer to begin from.
Only the solver call is timed. Each peer needs its own process: their libraries clash.
"""

from __future__ import annotations

import json
import sys
import time
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from instances import Json
from scipy.sparse import lil_array
from scipy.sparse.csgraph import dijkstra

THREADS = 2
# Past this many pairs, each tester keeps only its best few nodes, or the peers would not get going.
ALL_PAIRS = 40_000
KEPT_NODES = 24


class Pair(NamedTuple):
    tester: str
    node: str
    profit: int
    needs: dict[str, int]


class Row(NamedTuple):
    """least <= the sum of coefficient * variable <= most"""

    coefficients: dict[int, int]
    least: int
    most: int


class Program(NamedTuple):
    gains: list[int]
    rows: list[Row]
    start: list[int]


def list_pairs(problem: Json, start: dict[str, str], kept: int) -> list[Pair]:
    names = [node["name"] for node in problem["nodes"]]
    index = {name: number for number, name in enumerate(names)}
    graph = lil_array((len(names), len(names)))
    for link in problem.get("links", []):
        a, b = sorted(index[end] for end in link["between"])
        graph[a, b] = min(link.get("length", 1), graph[a, b] or np.inf)
    graph = (graph + graph.T).tocsr()

    @cache
    def distances(target: str) -> Any:
        if "links" not in problem:
            return np.arange(len(names)) != index[target]
        return dijkstra(graph, indices=index[target]).astype(np.float32)

    @cache
    def limits(resource: str) -> Any:
        return np.array(
            [node["capacity"].get(resource, np.inf) for node in problem["nodes"]]
        )

    pairs = []
    shuffle = np.random.default_rng(0)
    for tester in problem["testers"]:
        name, needs = tester["name"], tester.get("needs", {})
        if "options" in tester:
            options = tester["options"].items()
            pairs += [
                Pair(name, node, o["profit"], o.get("needs", {})) for node, o in options
            ]
            continue
        total = sum(map(distances, tester.get("targets", [])), np.zeros(len(names)))
        total[[index[node] for node in tester.get("forbidden", [])]] = np.inf
        for resource, need in needs.items():
            total[limits(resource) < need] = np.inf
        nearest = np.argpartition(total + shuffle.random(len(names)) / 2, kept - 1)[
            :kept
        ]
        chosen = {*nearest.tolist(), *([index[start[name]]] if name in start else [])}
        for node in sorted(node for node in chosen if total[node] < np.inf):
            pairs.append(
                Pair(name, names[node], problem["max_profit"] - int(total[node]), needs)
            )
    return pairs


def formulate(problem: Json, pairs: list[Pair], start: dict[str, str]) -> Program:
    choices: defaultdict[str, dict[int, int]] = defaultdict(dict)
    loads: defaultdict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for variable, pair in enumerate(pairs):
        choices[pair.tester][variable] = 1
        for resource, need in pair.needs.items():
            loads[pair.node, resource][variable] = need
    # If the start places everyone, so must the answer. If not, one more tester outweighs any profit.
    everyone = len(start) == len(choices)
    least, most = min(p.profit for p in pairs), max(p.profit for p in pairs)
    bonus = 0 if everyone else (most - least) * len(choices) + 1 - least
    rows = [Row(choice, int(everyone), 1) for choice in choices.values()]
    for node in problem["nodes"]:
        for resource, limit in node["capacity"].items():
            if sum(loads[node["name"], resource].values()) > limit:
                rows.append(Row(loads[node["name"], resource], 0, limit))
    hint = [int(start.get(pair.tester) == pair.node) for pair in pairs]
    return Program([pair.profit + bonus for pair in pairs], rows, hint)


def cpsat(program: Program, seconds: float) -> tuple[list[int], bool, float]:
    """Returns the variables' values, whether they are proved best, and the seconds taken."""
    from ortools.sat.python import cp_model

    model, solver = cp_model.CpModel(), cp_model.CpSolver()
    variables = [model.new_bool_var("") for _ in program.gains]
    for row in program.rows:
        terms = [variables[variable] for variable in row.coefficients]
        total = cp_model.LinearExpr.weighted_sum(terms, list(row.coefficients.values()))
        model.add_linear_constraint(total, row.least, row.most)
    for variable, value in zip(variables, program.start, strict=True):
        model.add_hint(variable, value)
    model.maximize(cp_model.LinearExpr.weighted_sum(variables, program.gains))
    solver.parameters.num_workers, solver.parameters.max_time_in_seconds = (
        THREADS,
        seconds,
    )
    began = time.perf_counter()
    status = solver.solve(model)
    took = time.perf_counter() - began
    found = status in (cp_model.FEASIBLE, cp_model.OPTIMAL)
    values = (
        [solver.value(variable) for variable in variables] if found else program.start
    )
    return values, status == cp_model.OPTIMAL, took


def highs(program: Program, seconds: float) -> tuple[list[int], bool, float]:
    import highspy

    solver: Any = highspy.Highs
    solver = solver()
    options = {
        "output_flag": False,
        "threads": THREADS,
        "time_limit": seconds,
        "mip_rel_gap": 0.0,
    }
    for option, value in options.items():
        solver.setOptionValue(option, value)
    model = highspy.HighsLp()
    model.num_col_, model.num_row_ = len(program.gains), len(program.rows)
    model.col_cost_ = -np.array(program.gains, dtype=float)
    model.col_lower_, model.col_upper_ = [0.0] * model.num_col_, [1.0] * model.num_col_
    model.integrality_ = [highspy.HighsVarType.kInteger] * model.num_col_
    model.row_lower_ = [row.least or -np.inf for row in program.rows]
    model.row_upper_ = [row.most for row in program.rows]
    matrix = model.a_matrix_
    matrix.format_ = highspy.MatrixFormat.kRowwise
    matrix.start_ = np.cumsum(
        [0, *(len(row.coefficients) for row in program.rows)]
    ).tolist()
    matrix.index_ = [variable for row in program.rows for variable in row.coefficients]
    matrix.value_ = [
        value for row in program.rows for value in row.coefficients.values()
    ]
    solver.passModel(model)
    start = highspy.HighsSolution()
    start.col_value = [float(value) for value in program.start]
    solver.setSolution(start)
    began = time.perf_counter()
    solver.run()
    took = time.perf_counter() - began
    found = solver.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible
    values = (
        [round(value) for value in solver.getSolution().col_value]
        if found
        else program.start
    )
    return values, solver.getModelStatus() == highspy.HighsModelStatus.kOptimal, took


def main(peer: str, problem_file: str, start_file: str, seconds: str) -> None:
    problem = json.loads(Path(problem_file).read_text())
    start = json.loads(Path(start_file).read_text())["assignment"]
    nodes = len(problem["nodes"])
    kept = (
        nodes
        if nodes * len(problem["testers"]) <= ALL_PAIRS
        else min(nodes, KEPT_NODES)
    )
    pairs = list_pairs(problem, start, kept)
    program = formulate(problem, pairs, start)
    values, proved, took = {"cpsat": cpsat, "highs": highs}[peer](
        program, float(seconds)
    )
    values = max(
        values, program.start, key=lambda values: int(np.dot(values, program.gains))
    )
    answer = {
        "status": "optimal" if proved and kept == nodes else "feasible",
        "assignment": {
            p.tester: p.node for p, value in zip(pairs, values, strict=True) if value
        },
        "solve_ms": 1000 * took,
    }
    print(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
