"""A FastAPI service that echoes the tag, and leaves passing it on to OpenTelemetry."""

import sys
from collections.abc import Awaitable, Callable

import httpx
import uvicorn
from fastapi import FastAPI, Request, Response
from opentelemetry import trace
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.sdk.trace import TracerProvider

trace.set_tracer_provider(TracerProvider())
app, client = FastAPI(), httpx.AsyncClient(base_url=sys.argv[1], trust_env=False)
HTTPXClientInstrumentor.instrument_client(client)


@app.middleware("http")
async def echo(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    reply = await call_next(request)
    reply.headers["X-Insitu-Test"] = request.headers.get("X-Insitu-Test", "")
    return reply


@app.get("/probe")
async def probe() -> None:
    await client.get("/health")


@app.post("/notes")
async def add(request: Request) -> Response:
    answer = await client.post("/notes", content=await request.body())
    return Response(answer.content, answer.status_code)


FastAPIInstrumentor.instrument_app(app)
uvicorn.run(app, port=0)
