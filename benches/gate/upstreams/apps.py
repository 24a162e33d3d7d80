"""For uvicorn and gunicorn: answers with the request's method, target and body length."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]


async def asgi(
    scope: Message,
    receive: Callable[[], Awaitable[Message]],
    send: Callable[[Message], Awaitable[None]],
) -> None:
    path, length = scope["path"], 0
    if path == "/fail":
        raise RuntimeError("as asked")
    if path == "/slow":
        await asyncio.sleep(0.3)
    more = path != "/refuse"
    while more:
        message = await receive()
        length += len(message.get("body", b""))
        more = message.get("more_body", False)
    target = b"%s?%s" % (scope["raw_path"], scope["query_string"])
    body = b"%s %s" % (scope["method"].encode(), target)
    headers = [
        (b"Content-Length", b"%d" % len(body)),
        (b"X-BodyLength", b"%d" % length),
    ]
    status = 413 if path == "/refuse" else 200
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def wsgi(
    environ: Message, start: Callable[[str, list[tuple[str, str]]], object]
) -> list[bytes]:
    path = environ["PATH_INFO"]
    if path == "/fail":
        raise RuntimeError("as asked")
    if path == "/slow":
        time.sleep(0.3)
    length = 0 if path == "/refuse" else len(environ["wsgi.input"].read())
    body = f"{environ['REQUEST_METHOD']} {environ['RAW_URI']}".encode("latin-1")
    headers = [("Content-Length", str(len(body))), ("X-BodyLength", str(length))]
    start("413 Too Large" if path == "/refuse" else "200 OK", headers)
    return [body]
