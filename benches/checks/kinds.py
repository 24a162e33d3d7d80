"""Times each kind of step, against the servers that the tests use."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from measuring import Cost, free_port, measure, serving

LOCAL = "127.0.0.1"
SERVICES = Path(__file__).resolve().parents[2] / "crates/tester/tests/tester/services"
PROTO = """syntax = "proto3"; package etcdserverpb;
service KV { rpc Range(Key) returns (Found); }
service Lease { rpc LeaseKeepAlive(stream Id) returns (stream Id); }
message Key { bytes key = 1; }
message Found { int64 count = 4; }
message Id { int64 ttl = 3; }
"""


class Kind(NamedTuple):
    name: str
    scheme: str
    server: str
    times: int
    steps: list[dict[str, object]]


ITEM = {"expect": {"json": {"$.id": 7}}}
BODY = {"expect": {"body": "b"}}
SCHEMA = {"required": ["id"], "properties": {"tags": {"items": {"type": "string"}}}}
RANGE = {"method": "etcdserverpb.KV/Range", "proto": "kv.proto", "json": {"key": "YQ=="}}  # fmt: skip
KEEP_ALIVE = {"method": "etcdserverpb.Lease/LeaseKeepAlive", "proto": "kv.proto", "json": [{}, {}]}  # fmt: skip
KINDS = [
    Kind("`http`, nginx", "http", "http1", 5000, [{"http": "/items/7", **ITEM}]),
    Kind("`http` with HTTP/2, nginx", "http", "http2", 5000, [{"http": {"path": "/items/7", "http2": True}, **ITEM}]),
    Kind("`http` with `link`, nginx", "http", "http1", 5000, [{"http": {"link": "items/7"}, **ITEM}]),
    Kind("`http` with `multipart`, nginx", "http", "http1", 2000,
         [{"http": {"method": "POST", "path": "/items/7", "multipart": {"a": "b", "c": {"file": "kv.proto"}}}, **ITEM}]),
    Kind("`http` with `xpath`, nginx", "http", "http1", 5000, [{"http": "/xml", "expect": {"xpath": {"/item/@id": 7}}}]),
    Kind("`http` with `schema`, nginx", "http", "http1", 5000,
         [{"http": "/items/7", "expect": {"json": {"$": {"schema": SCHEMA}}}}]),
    Kind("`grpc` health, etcd", "grpc", "etcd", 2000, [{"grpc": "health"}]),
    Kind("`grpc` by `.proto`, etcd", "grpc", "etcd", 2000, [{"grpc": RANGE, "expect": {"json": {"$.count": 0}}}]),
    Kind("`grpc` stream of two each way, etcd", "grpc", "etcd", 2000,
         [{"grpc": KEEP_ALIVE, "expect": {"json": {"$": {"count": 2}}}}]),
    Kind("`websocket` send and await, uvicorn", "http", "shop", 2000,
         [{"websocket": {"send": "/chat", "body": "b"}}, {"websocket": {"await": "/chat"}, **BODY}]),
    Kind("`http` POST and `sse` await, uvicorn", "http", "shop", 1000,
         [{"http": {"method": "POST", "path": "/news?text=b"}}, {"sse": {"await": "/events"}, "expect": {"json": {"$.text": "b"}}}]),
    Kind("`sql` on a live PostgreSQL", "postgres", "postgres", 2000,
         [{"sql": {"query": "select $1::int as id", "params": [7]}, "expect": {"json": {"$[0].id": 7}}}]),
    Kind("`tcp`, Redis", "tcp", "redis", 5000, [{"tcp": "PING\r\n", "expect": {"body": "+PONG\r\n"}}]),
    Kind("`mqtt` publish and await, Mosquitto", "mqtt", "mqtt", 2000,
         [{"mqtt": {"publish": "a", "body": "b"}}, {"mqtt": {"await": "a"}, **BODY}]),
    Kind("`nats` publish and await", "nats", "nats", 2000,
         [{"nats": {"publish": "a", "body": "b"}}, {"nats": {"await": "a"}, **BODY}]),
    Kind("`amqp` publish and await, RabbitMQ", "amqp", "amqp", 2000,
         [{"amqp": {"publish": "a", "exchange": "amq.topic", "body": "b"}}, {"amqp": {"await": "a", "exchange": "amq.topic"}, **BODY}]),
    Kind("`exec` of `true`", "http", "http1", 200, [{"exec": {"command": "true"}}]),
    Kind("`sync` of two parts", "http", "http1", 2000, [{"sync": "here"}]),
]  # fmt: skip


def postgres_command(folder: Path, port: int) -> str:
    """Makes a cluster. The server refuses to run as root, and Debian keeps it off the PATH."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    (data := folder / "postgres").mkdir(mode=0o700)
    user = ""
    if os.geteuid() == 0:
        folder.chmod(0o755)
        shutil.chown(data, 65534, 65534)
        user = "setpriv --reuid=65534 --regid=65534 --clear-groups "
    initdb = f"{user}{programs}/initdb -N -A trust -U postgres -D {data}"
    subprocess.run(initdb.split(), cwd=folder, check=True, capture_output=True)
    return f"{user}{programs}/postgres -D {data} -h {LOCAL} -p {port} -k {data}"


def server_commands(folder: Path, port: dict[str, int]) -> dict[str, str]:
    files = {
        "broker.conf": f"listener {port['mqtt']} {LOCAL}\nallow_anonymous true\n",
        "rabbitmq.conf": f"listeners.tcp.1 = {LOCAL}:{port['amqp']}\n",
        "kv.proto": PROTO,
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    shutil.copy(SERVICES / "shop.py", folder)
    etcd = f"http://{LOCAL}:{port['etcd']}"
    return {
        "postgres": postgres_command(folder, port["postgres"]),
        "redis": f"redis-server --bind {LOCAL} --port {port['redis']}",
        "mqtt": "mosquitto -c broker.conf",
        "nats": f"nats-server -a {LOCAL} -p {port['nats']}",
        "amqp": f"sh {SERVICES}/rabbitmq.sh {free_port()} {free_port()}",
        "shop": f"python3 -m uvicorn shop:app --port {port['shop']}",
        "etcd": f"etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} "
        f"--listen-peer-urls http://{LOCAL}:{free_port()}",
    }


def time_kinds(insitu: str, folder: Path, http1: int, http2: int, rounds: int) -> None:
    """The cost of one more step is the difference between a test of many and a test of one."""
    port = {kind.server: free_port() for kind in KINDS}
    port |= {"http1": http1, "http2": http2}

    def cost_of(kind: Kind, times: int) -> Cost:
        steps = kind.steps * times
        test: dict[str, object] = {
            "covers": "it",
            "read_only": True,
            "timeout": "2m",
            "steps": steps,
        }
        if "sync" in steps[0]:
            test["parallel"] = {"other": {"steps": [*steps, {"http": "/items/7"}]}}
        address = f"{kind.scheme}://{LOCAL}:{port[kind.server]}"
        system = {"components": {"it": {"address": address}}, "tests": {"kind": test}}
        (folder / "kind.yaml").write_text(json.dumps(system))
        return measure([insitu, "run", "-f", "kind.yaml"], folder, rounds)

    with ExitStack() as running:
        for name, command in server_commands(folder, port).items():
            running.enter_context(serving(command, port[name], folder))
        print("\n| step | a run of one, ms | each further, CPU µs | wall µs |")
        print("|---|---|---|---|")
        for kind in KINDS:
            one, many = cost_of(kind, 1), cost_of(kind, kind.times + 1)
            cpu = (many.cpu - one.cpu) / kind.times * 1e6
            wall = (many.wall - one.wall) / kind.times * 1e6
            print(f"| {kind.name} | {one.wall * 1e3:.0f} | {cpu:.0f} | {wall:.0f} |")
