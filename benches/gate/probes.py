"""Unusual exchanges, each of which must go through the gate as it goes without one."""

import asyncio
from dataclasses import dataclass, replace

from wire import BROKEN, Response, message, receive

EXPECT = "Expect: 100-continue\r\nContent-Length: 4\r\n"
CHUNKED = "SOAPAction: a\r\nTransfer-Encoding: chunked\r\n"


@dataclass
class Probe:
    request: bytes
    after_continue: bytes = b""
    half_closes: bool = False
    responses: int = 1


PROBES = {
    "raw query": Probe(message("GET", '/echo?q="<a>"&b={`|}')),
    "half-close": Probe(message("GET", "/slow?a"), half_closes=True),
    "Expect, accepted": Probe(message("POST", "/echo?a", headers=EXPECT), b"body"),
    "Expect, refused": Probe(message("POST", "/refuse?a", headers=EXPECT), b"body"),
    "early 413": Probe(
        message("POST", "/refuse?a", headers="Content-Length: 50000000\r\n")
    ),
    "large upload": Probe(message("PUT", "/echo?a", b"x" * 900_000)),
    "1xx, trailers, case": Probe(
        message("POST", "/extras?a", headers=CHUNKED)
        + b"2\r\nab\r\n0\r\nX-CheckSum: 1\r\n\r\n"
    ),
    "HEAD": Probe(message("HEAD", "/echo?a")),
    "HTTP/1.0": Probe(b"GET /echo?a HTTP/1.0\r\nHost: shop\r\n\r\n"),
    "pipelining": Probe(
        message("GET", "/echo?a") + message("GET", "/echo?b"), responses=2
    ),
    "failure": Probe(message("GET", "/fail?a")),
}


async def observe(probe: Probe, port: int, patience: float) -> list[Response]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(probe.request)
    if probe.half_closes:
        writer.write_eof()
    seen: list[Response] = []
    try:
        left = probe.responses
        while left:
            has_body = not probe.request.startswith(b"HEAD")
            response = await asyncio.wait_for(receive(reader, has_body), patience)
            if b" HTTP/1.0\r\n" in probe.request:
                # A server may frame a body in another way for this version.
                response.lines = response.lines[:1]
            seen.append(replace(response, closes=False))
            if response.status == 100:
                writer.write(probe.after_continue)
            left -= response.status >= 200
    except BROKEN:
        seen.append(Response(0, [b"no answer"]))
    writer.close()
    return seen


def gist(seen: list[Response]) -> list[tuple[int, bytes]]:
    return [(response.status, response.body) for response in seen]
