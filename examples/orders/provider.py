"""Plays the payment provider, which in real life is another company's."""

from typing import Annotated, Any

from fastapi import FastAPI, Header, HTTPException

app = FastAPI()
charges: list[dict[str, Any]] = []


@app.post("/charges", status_code=201)
def charge(
    order: dict[str, Any], authorization: Annotated[str, Header()]
) -> dict[str, str]:
    if authorization != "Bearer demo-payment-key":
        raise HTTPException(401)
    charges.append(order)
    return {"receipt": f"live-{len(charges)}"}


@app.get("/charges")
def statement() -> list[dict[str, Any]]:
    return charges
