"""Looks accounts up through a client that blocks."""
import asyncio
import socket
import sys
from concurrent.futures import ThreadPoolExecutor


def legacy_lookup() -> bytes:
    with socket.create_connection(("127.0.0.1", 21300)) as peer:
        peer.sendall(b"10\n")
        return peer.recv(16)


async def worker() -> None:
    for _ in range(12):
        await asyncio.to_thread(legacy_lookup)


async def main() -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(int(sys.argv[1])))
    await asyncio.gather(*(worker() for _ in range(32)))


asyncio.run(main())
