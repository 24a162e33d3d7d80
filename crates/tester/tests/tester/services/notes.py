"""A grpcio server of the `.proto` files in its folder. Its reflection lacks the files that are named."""

import importlib
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha import reflection
from grpc_tools import protoc

port, *hidden = sys.argv[1:]
sources = ["notes.proto", "extra.proto", "marks.proto", "status.proto"]
protoc.main(
    ["", "-I.", f"-I{files('grpc_tools') / '_proto'}", "--python_out=.", *sources]
)
sys.path.insert(0, ".")
notes, extra, status = (
    importlib.import_module(f"{name}_pb2") for name in ["notes", "extra", "status"]
)


def get(note: Any, context: Any) -> Any:
    if note.id < 0:
        details = status.Status()
        details.details.add().Pack(extra.Extra(text="why"))
        context.set_trailing_metadata(
            [("grpc-status-details-bin", details.SerializeToString())]
        )
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the id is < 0, müde")
    if note.id == 7:
        note.more.Pack(extra.Extra(text="packed"))
    return note


def total(received: Iterator[Any], _: Any) -> Any:
    return notes.Note(id=sum(note.id for note in received))


def double(received: Iterator[Any], _: Any) -> Iterator[Any]:
    return (notes.Note(id=note.id * 2) for note in received)


def check(_: bytes, context: Any) -> bytes:
    token = dict(context.invocation_metadata())["x-insitu-test"]
    context.send_initial_metadata([("x-insitu-test", token)])
    return b""


def omit_hidden(collect: Any) -> Any:
    def collect_others(file: Any, seen: dict[str, Any]) -> None:
        collect(file, seen)
        for name in hidden:
            seen.pop(name, None)

    return collect_others


class Pool:
    def __getattr__(self, name: str) -> Any:
        return getattr(descriptor_pool.Default(), name)

    def FindFileByName(self, name: str) -> Any:
        if name in hidden:
            raise KeyError(name)
        return descriptor_pool.Default().FindFileByName(name)


codec = (notes.Note.FromString, notes.Note.SerializeToString)
methods = {
    "Get": grpc.unary_unary_rpc_method_handler(get, *codec),
    "Total": grpc.stream_unary_rpc_method_handler(total, *codec),
    "Double": grpc.stream_stream_rpc_method_handler(double, *codec),
}
server = grpc.server(ThreadPoolExecutor(4))
server.add_generic_rpc_handlers(
    [grpc.method_handlers_generic_handler("t.Notes", methods)]
)
health = {"Check": grpc.unary_unary_rpc_method_handler(check)}
server.add_generic_rpc_handlers(
    [grpc.method_handlers_generic_handler("grpc.health.v1.Health", health)]
)
# The library sends a file's imports with it, and has no setting that leaves one out.
base = importlib.import_module("grpc_reflection.v1alpha._base")
collect = "_collect_transitive_dependencies"
setattr(base, collect, omit_hidden(getattr(base, collect)))
reflection.enable_server_reflection(["t.Notes"], server, Pool())
server.add_insecure_port(f"127.0.0.1:{port}")
server.start()
server.wait_for_termination()
