"""A FastAPI service with the manual's middleware."""

import sys

import httpx
import uvicorn
from fastapi import FastAPI, Request, Response
from insitu_tag import install, is_test_data

app, client = FastAPI(), httpx.AsyncClient(base_url=sys.argv[1], trust_env=False)
install(app, client, {"back": "/health"})


@app.post("/notes")
async def add(request: Request) -> Response:
    assert is_test_data() == (await request.body() == b"test")
    answer = await client.post("/notes", content=await request.body())
    return Response(answer.content, answer.status_code)


uvicorn.run(app, port=0)
