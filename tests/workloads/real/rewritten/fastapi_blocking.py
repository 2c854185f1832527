"""A shop in which one checkout in 150 has to ask the bank."""
import asyncio
import itertools
import socket
import sys

import uvicorn  # type: ignore
from fastapi import FastAPI  # type: ignore

ORDERS = itertools.count(1)


def charge_card() -> None:
    with socket.create_connection(("127.0.0.1", 21300)) as bank:
        bank.sendall(b"70\n")
        bank.recv(16)


async def checkout() -> int:
    order = next(ORDERS)
    if order % 150 == 0:
        charge_card() if sys.argv[1] == "loop" else await asyncio.to_thread(charge_card)
    return order


app = FastAPI()
app.add_api_route("/checkout", checkout)
uvicorn.run(app, host="127.0.0.1", port=21301, log_level="error")
