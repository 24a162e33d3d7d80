"""Problems for the placement benchmark: four generated families, and OR-Library files."""

from __future__ import annotations

import itertools
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Weight, then millicores, MiB and Mbit/s: a probe, an API test, a browser test, a load test.
TEST_KINDS = [
    (35, 100, 128, 10),
    (40, 300, 512, 20),
    (15, 700, 1536, 30),
    (10, 1200, 768, 150),
]


@dataclass
class Draft:
    """A problem whose node sizes are still relative to each other."""

    sizes: dict[str, dict[str, float]] = field(default_factory=dict)
    links: list[Json] = field(default_factory=list)
    testers: list[Json] = field(default_factory=list)

    def link(self, a: str, b: str, length: int) -> None:
        self.links.append({"between": [a, b], "length": length})

    def tester(self, needs: dict[str, float], targets: list[str]) -> None:
        whole = {resource: max(1, round(need)) for resource, need in needs.items()}
        self.testers.append(
            {"name": f"t{len(self.testers)}", "needs": whole, "targets": targets}
        )

    def loaded_to(self, **loads: float) -> Json:
        """Sizes the nodes so that the testers ask for this share of each resource."""
        capacities: dict[str, dict[str, int]] = {name: {} for name in self.sizes}
        for resource, load in loads.items():
            holders = {
                n: size[resource] for n, size in self.sizes.items() if resource in size
            }
            demand = sum(tester["needs"][resource] for tester in self.testers)
            unit = demand / load / sum(holders.values())
            for name, size in holders.items():
                capacities[name][resource] = round(size * unit)
        nodes = [
            {"name": name, "capacity": limits} for name, limits in capacities.items()
        ]
        return {
            "max_profit": 100,
            "nodes": nodes,
            "links": self.links,
            "testers": self.testers,
        }


def paper(rng: random.Random, testers: int) -> Json:
    """One small node for each tester, on a random connected graph with three links a node."""
    draft, resources = Draft(), ["cpu", "memory", "battery"]
    for node in range(testers):
        draft.sizes[f"n{node}"] = {r: rng.uniform(1, 3) for r in resources}
        draft.tester(
            {r: rng.randint(5, 45) for r in resources}, [f"n{rng.randrange(testers)}"]
        )
        if node > 0:
            draft.link(f"n{node}", f"n{rng.randrange(node)}", 1)
        if node % 2:
            a, b = rng.sample(range(testers), 2)
            draft.link(f"n{a}", f"n{b}", 1)
    return draft.loaded_to(cpu=0.55, memory=0.55, battery=0.55)


def fleet(rng: random.Random, testers: int, load: float = 0.85) -> Json:
    """Ten testers a host, under rack and zone switches. Some hosts and racks are popular."""
    draft, resources = Draft(), ["cpu", "memory", "network"]
    hosts = max(3, testers // 10)
    racks = max(2, round(hosts / 16))
    zones = min(3, racks // 2)
    for zone in range(zones):
        draft.sizes[f"zone{zone}"] = dict.fromkeys(resources, 0)
        for other in range(zone):
            draft.link(f"zone{zone}", f"zone{other}", 10)
    rack_of: dict[str, list[str]] = {}
    popularity = []
    for rack in range(racks):
        draft.sizes[f"rack{rack}"] = dict.fromkeys(resources, 0)
        draft.link(f"rack{rack}", f"zone{rack % zones}", 2)
        members = [f"host{host}" for host in range(rack, hosts, racks)]
        rack_popularity = rng.lognormvariate(0, 0.3)
        for host in members:
            sockets = 2 if rng.random() < 1 / 3 else 1
            draft.sizes[host] = {r: sockets * rng.uniform(3, 5) for r in resources}
            draft.link(host, f"rack{rack}", 1)
            rack_of[host] = members
            popularity.append(rack_popularity * rng.lognormvariate(0, 0.8))
    everywhere = list(rack_of)
    for home in rng.choices(everywhere, popularity, k=testers):
        _, *typical = rng.choices(TEST_KINDS, [kind[0] for kind in TEST_KINDS])[0]
        partners = rng.choices([0, 1, 2], [70, 15, 15])[0]
        pools = rng.choices([rack_of[home], everywhere], [60, 40], k=partners)
        targets = list(dict.fromkeys([home, *map(rng.choice, pools)]))
        needs = {
            r: n * rng.uniform(0.6, 1.4)
            for r, n in zip(resources, typical, strict=True)
        }
        draft.tester(needs, targets)
    return draft.loaded_to(cpu=load, memory=load, network=load)


def overload(rng: random.Random, testers: int) -> Json:
    """A fleet that is asked for 130% of what it has."""
    return fleet(rng, testers, load=1.3)


def edge(rng: random.Random, testers: int) -> Json:
    """Meshes of battery devices, each around a gateway on mains power. Some have no uplink."""
    draft, sites = Draft(), []
    devices = max(4, testers // 3)
    count = max(2, round(devices / 12))
    offline = set(rng.sample(range(1, count), max(1, count // 8)))
    for site in range(count):
        mesh = [f"gateway{site}"]
        draft.sizes[mesh[0]] = {"cpu": rng.uniform(6, 12), "memory": rng.uniform(6, 12)}
        if site > 0 and site not in offline:
            draft.link(
                mesh[0],
                f"gateway{site - rng.randint(1, min(8, site))}",
                rng.randint(4, 8),
            )
        for device in (f"device{number}" for number in range(site, devices, count)):
            draft.sizes[device] = {r: rng.uniform(0.6, 1.4) for r in ["cpu", "memory"]}
            draft.sizes[device]["battery"] = rng.uniform(0.2, 1.8)
            radios = min(len(mesh), rng.choices([0, 1, 2], [2, 68, 30])[0])
            for neighbour in rng.sample(mesh, radios):
                draft.link(device, neighbour, rng.randint(1, 3))
            mesh.append(device)
        sites.append(mesh[1:])
    for mesh in rng.choices(
        sites, [rng.lognormvariate(0, 0.3) for _ in sites], k=testers
    ):
        bulk = rng.lognormvariate(0, 0.4)
        typical = [("cpu", 15), ("memory", 48), ("battery", 10)]
        needs = {r: need * bulk * rng.uniform(0.6, 1.4) for r, need in typical}
        draft.tester(needs, rng.sample(mesh, 1 + (rng.random() < 0.15)))
    return draft.loaded_to(cpu=0.75, memory=0.75, battery=1.1)


FAMILIES = ["paper", "fleet", "edge", "overload"]


def generate(name: str) -> Json:
    """The problem called FAMILY-TESTERS-SEED."""
    family, testers, _seed = name.split("-")
    build = [paper, fleet, edge, overload][FAMILIES.index(family)]
    return build(random.Random(name), int(testers))


def or_library(path: Path) -> Json:
    """One generalized assignment problem: its sizes, then costs, weights and capacities."""
    numbers = map(int, path.read_text().split())
    agents, jobs = next(numbers), next(numbers)
    costs, weights = (
        [list(itertools.islice(numbers, jobs)) for _ in range(agents)] for _ in "cw"
    )
    nodes = [
        {"name": f"a{a}", "capacity": {"weight": next(numbers)}} for a in range(agents)
    ]
    testers = []
    for job in range(jobs):
        options = {
            f"a{a}": {"profit": -costs[a][job], "needs": {"weight": weights[a][job]}}
            for a in range(agents)
        }
        testers.append({"name": f"j{job}", "options": options})
    return {"max_profit": 0, "nodes": nodes, "testers": testers}
