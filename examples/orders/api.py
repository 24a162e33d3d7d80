"""The shop's API. Sessions are in Redis, orders in PostgreSQL, and a worker charges for them."""

import os
import secrets
from typing import Annotated, Any

from fastapi import Cookie, Depends, FastAPI, HTTPException, Response
from pydantic import BaseModel, PositiveInt
from redis import Redis
from worker import charge, database

SESSION_SECONDS = 3600

app = FastAPI()
sessions = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True)


class Login(BaseModel):
    email: str
    password: str


class Order(BaseModel):
    product: str
    quantity: PositiveInt
    note: str = ""


def one_row(query: str, *values: object, or_status: int) -> dict[str, Any]:
    with database() as connection:
        row = connection.execute(query, values).fetchone()
    if row is None:
        raise HTTPException(or_status)
    return dict(row)


def customer(session: Annotated[str, Cookie()] = "") -> str:
    found = sessions.get(f"session:{session}")
    if found is None:
        raise HTTPException(401)
    return str(found)


@app.get("/health")
def health() -> str:
    return "ok"


@app.post("/login", status_code=204)
def log_in(login: Login, response: Response) -> None:
    query = (
        "select id from customers where email = %s and password = crypt(%s, password)"
    )
    row = one_row(query, login.email, login.password, or_status=401)
    session = secrets.token_hex()
    sessions.set(f"session:{session}", row["id"], ex=SESSION_SECONDS)
    response.set_cookie("session", session, httponly=True)


@app.post("/orders", status_code=201)
def place(order: Order, buyer: Annotated[str, Depends(customer)]) -> dict[str, Any]:
    query = """insert into orders (customer, product, cents, note)
               select %s, name, cents * %s, %s from products where name = %s returning *"""
    row = one_row(
        query, buyer, order.quantity, order.note, order.product, or_status=404
    )
    charge.delay(row["id"])
    return row


@app.get("/orders/{number}")
def show(number: int, buyer: Annotated[str, Depends(customer)]) -> dict[str, Any]:
    query = "select * from orders where id = %s and customer = %s"
    return one_row(query, number, buyer, or_status=404)
