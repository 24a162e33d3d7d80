"""Distances and a check of answers that share no code with insitu."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable

from instances import Json


class Map:
    def __init__(self, problem: Json) -> None:
        self.complete = "links" not in problem
        self.neighbours: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        for link in problem.get("links", []):
            for here, there in (link["between"], link["between"][::-1]):
                self.neighbours[here].append((link.get("length", 1), there))

    def distances(self, source: str, wanted: Iterable[str]) -> dict[str, int]:
        """From `source` to at least those of `wanted` that it reaches."""
        missing = set(wanted)
        if self.complete:
            return {node: int(node != source) for node in missing}
        settled: dict[str, int] = {}
        frontier = [(0, source)]
        while frontier and missing:
            distance, node = heapq.heappop(frontier)
            if node not in settled:
                settled[node] = distance
                missing.discard(node)
                for length, neighbour in self.neighbours[node]:
                    if neighbour not in settled:
                        heapq.heappush(frontier, (distance + length, neighbour))
        return settled

    def total(self, routes: Counter[tuple[str, str]]) -> int:
        """The length of all routes. One that does not exist raises KeyError."""
        total = 0
        ends: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (start, end), count in routes.items():
            # Every route from a host goes through its switch, so a whole rack needs one search.
            if start != end and len(self.neighbours[start]) == 1:
                uplink, start = self.neighbours[start][0]
                total += uplink * count
            ends[start][end] += count
        for start, counts in ends.items():
            distances = self.distances(start, counts)
            total += sum(distances[end] * count for end, count in counts.items())
        return total


def rank(problem: Json, assignment: dict[str, str]) -> tuple[int, int]:
    """Testers placed and profit. Raises if the assignment breaks a constraint."""
    testers = {tester["name"]: tester for tester in problem["testers"]}
    room = {node["name"]: dict(node["capacity"]) for node in problem["nodes"]}
    routes: Counter[tuple[str, str]] = Counter()
    profit = 0
    for name, node in assignment.items():
        tester = testers[name]
        terms = tester["options"][node] if "options" in tester else tester
        profit += terms.get("profit", problem["max_profit"])
        routes.update((target, node) for target in tester.get("targets", []))
        for resource in room[node]:
            room[node][resource] -= terms.get("needs", {}).get(resource, 0)
        if (
            node in tester.get("forbidden", [])
            or min(room[node].values(), default=0) < 0
        ):
            raise ValueError(f"{name} cannot run on {node}")
    return len(assignment), profit - Map(problem).total(routes)
