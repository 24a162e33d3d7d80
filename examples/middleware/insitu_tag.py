"""The test tag for FastAPI and httpx."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar

import httpx
from fastapi import FastAPI, Request, Response

test_token: ContextVar[str | None] = ContextVar("test_token", default=None)


def is_test_data() -> bool:
    """Whether a writing test's request is being served. Keep its data apart."""
    return (test_token.get() or "").startswith("7e57")


async def pass_tag_on(request: httpx.Request) -> None:
    if token := test_token.get():
        request.headers["X-Insitu-Test"] = token


def install(app: FastAPI, client: httpx.AsyncClient, calls: dict[str, str]) -> None:
    """`client` makes the service's own calls. `calls` has a URL to GET for each callee."""
    client.event_hooks["request"].append(pass_tag_on)

    @app.middleware("http")
    async def read_tag(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        test_token.set(token := request.headers.get("X-Insitu-Test"))
        reply = await call_next(request)
        if token:
            reply.headers["X-Insitu-Test"] = token
        return reply

    @app.get("/probe")
    async def probe(reply: Response) -> None:
        for name, url in calls.items():
            with suppress(httpx.HTTPError):
                echo = (await client.get(url)).headers.get("X-Insitu-Test", "")
                reply.headers.append("X-Insitu-Echo", f"{name}={echo}")
