"""A FastAPI service with uploads, WebSockets, server-sent events and OAuth2."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import (
    Depends,
    FastAPI,
    Form,
    HTTPException,
    Request,
    Response,
    UploadFile,
    WebSocket,
    WebSocketDisconnect,
)
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from oauthlib.oauth2 import BackendApplicationServer, RequestValidator

app = FastAPI()
listeners: list[asyncio.Queue[str]] = []
said: list[str] = []
tokens: list[str] = []


class Client:
    client_id = "tester"


class Validator(RequestValidator):  # type: ignore[misc]
    def authenticate_client(self, request: Any) -> bool:
        request.client = Client()
        return (request.client_id, request.client_secret) == ("tester", "s3cret")

    def validate_grant_type(self, *_: Any) -> bool:
        return True

    def validate_scopes(self, _: str, scopes: list[str], *__: Any) -> bool:
        return scopes == ["orders"]

    def get_default_scopes(self, *_: Any) -> list[str]:
        return []

    def save_bearer_token(self, token: dict[str, str], _: Any) -> None:
        tokens.append(token["access_token"])


@app.post("/token/")
async def token(
    request: Request,
    basic: Annotated[HTTPBasicCredentials | None, Depends(HTTPBasic(auto_error=False))],
) -> Response:
    form = (await request.body()).decode()
    if basic:
        form += f"&client_id={basic.username}&client_secret={basic.password}"
    server = BackendApplicationServer(Validator())
    headers, body, status = server.create_token_response(str(request.url), "POST", form)
    return Response(body, status, headers)


@app.get("/private")
async def private(request: Request) -> dict[str, object]:
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if token not in tokens:
        raise HTTPException(401)
    return {"issued": len(tokens), "token": token, "shop": request.headers["X-Shop"]}


@app.post("/upload")
async def upload(
    title: Annotated[str, Form()], files: list[UploadFile]
) -> dict[str, object]:
    digests = [hashlib.sha1(await file.read()).hexdigest() for file in files]
    names = [f"{file.filename} {file.content_type}" for file in files]
    return {"title": title, "names": names, "digests": digests}


@app.post("/news")
async def announce(text: str) -> None:
    for listener in listeners:
        listener.put_nowait(text)


@app.get("/events")
async def events() -> StreamingResponse:
    news: asyncio.Queue[str] = asyncio.Queue()
    listeners.append(news)

    async def stream() -> AsyncIterator[str]:
        yield ": hello\n\nid: 1\ndata: two\ndata: lines\n\n"
        while (text := await news.get()) != "end":
            yield f'event: news\r\ndata: {{"text": "{text}"}}\r\n\r\n'

    return StreamingResponse(stream(), media_type="text/event-stream")


@app.get("/said")
async def all_said() -> list[str]:
    return said


@app.websocket("/chat")
async def chat(socket: WebSocket, aware: bool = False) -> None:
    echo = [(b"x-insitu-test", socket.headers["X-Insitu-Test"].encode())]
    await socket.accept(headers=echo if aware else [])
    await socket.send_text("welcome")
    with suppress(WebSocketDisconnect):
        while (text := await socket.receive_text()) != "bye":
            said.append(text)
            await socket.send_text(text)
        await socket.close(4000, "as asked")
