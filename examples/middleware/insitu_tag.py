"""The test tag for FastAPI and httpx."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar

import httpx
from fastapi import FastAPI, Request, Response

# Set while a test's request is served. Keep the data of such a request apart.
test_token: ContextVar[str | None] = ContextVar("test_token", default=None)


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
            echo = (await client.get(url)).headers.get("X-Insitu-Test", "")
            reply.headers.append("X-Insitu-Echo", f"{name}={echo}")
