"""A plain HTTP/1.1 client that shows what it receives and never sends a request again."""

import asyncio
from dataclasses import dataclass

BROKEN = (OSError, EOFError, ValueError, IndexError)
# These concern one connection, or differ from one response to the next.
VOLATILE = (b"connection:", b"keep-alive:", b"date:", b"transfer-encoding:")


@dataclass
class Response:
    status: int
    lines: list[bytes]
    body: bytes = b""
    closes: bool = False


def message(method: str, target: str, body: bytes = b"", headers: str = "") -> bytes:
    if body:
        headers += f"Content-Length: {len(body)}\r\n"
    return f"{method} {target} HTTP/1.1\r\nHost: shop\r\n{headers}\r\n".encode() + body


async def receive(reader: asyncio.StreamReader, has_body: bool = True) -> Response:
    head = await reader.readuntil(b"\r\n\r\n")
    first, *lines = head.split(b"\r\n")[:-2]
    lower, status = head.lower(), int(first.split()[1])
    kept = [line for line in lines if not line.lower().startswith(VOLATILE)]
    response = Response(
        status, [first[9:], *kept], closes=b"connection: close" in lower
    )
    if status < 200 or not has_body:
        return response
    if b"transfer-encoding: chunked" in lower:
        while size := int(await reader.readline(), 16):
            response.body += (await reader.readexactly(size + 2))[:-2]
        while trailer := (await reader.readline()).strip():
            response.lines.append(b"trailer " + trailer)
    elif b"\ncontent-length:" in lower:
        length = int(lower.split(b"\ncontent-length:")[1].split()[0])
        response.body = await reader.readexactly(length)
    else:
        response.body, response.closes = await reader.read(), True
    return response


class Client:
    """Keeps one connection alive."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(self, request: bytes) -> Response | None:
        try:
            if self.streams is None or self.streams[0].at_eof():
                self.close()
                self.streams = await asyncio.open_connection("127.0.0.1", self.port)
            self.streams[1].write(request)
            response = await receive(self.streams[0])
        except BROKEN:
            response = None
        if response is None or response.closes:
            self.close()
        return response

    def close(self) -> None:
        if self.streams:
            self.streams[1].close()
        self.streams = None
