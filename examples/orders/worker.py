"""The Celery worker, which has the payment provider charge for each order."""

import os

import httpx
import psycopg
from celery import Celery
from psycopg.rows import DictRow, dict_row

app = Celery("orders", broker=os.environ["REDIS_URL"])


def database() -> psycopg.Connection[DictRow]:
    return psycopg.connect(os.environ["DATABASE_URL"], row_factory=dict_row)


@app.task  # type: ignore[untyped-decorator]
def charge(number: int) -> None:
    with database() as connection:
        query = "select id, cents, note from orders where id = %s and receipt is null"
        order = connection.execute(query, [number]).fetchone()
        if order is None:
            return
        reply = httpx.post(
            f"{os.environ['PAYMENT_URL']}/charges",
            headers={"authorization": f"Bearer {os.environ['PAYMENT_KEY']}"},
            json=order,
        )
        receipt = reply.raise_for_status().json()["receipt"]
        connection.execute(
            "update orders set receipt = %s where id = %s", [receipt, number]
        )
