"""asyncio tasks whose waits are known. It prints the nanoseconds that they waited, by their own clocks.

Eight tasks queue for a lock, eight for a semaphore and one for room in a queue, beside many that are idle.
"""
import asyncio
import contextlib
import sys
import time
from typing import AsyncIterator, Awaitable, Callable

waited = {"lock": 0, "semaphore": 0, "queue": 0}


async def renew_token(guard: asyncio.Lock) -> None:
    start = time.monotonic_ns()
    async with guard:  # takes the lock
        waited["lock"] += time.monotonic_ns() - start
        await asyncio.sleep(0.02)


@contextlib.asynccontextmanager
async def connection(slots: asyncio.Semaphore) -> AsyncIterator[None]:
    async with slots:  # takes a slot
        yield


async def query(slots: asyncio.Semaphore) -> None:
    start = time.monotonic_ns()
    async with connection(slots):
        waited["semaphore"] += time.monotonic_ns() - start
        await asyncio.sleep(0.04)


async def produce(jobs: "asyncio.Queue[int]") -> None:
    start = time.monotonic_ns()
    await jobs.put(1)  # waits for room
    waited["queue"] += time.monotonic_ns() - start


async def consume(jobs: "asyncio.Queue[int]") -> None:
    await jobs.get()
    await asyncio.sleep(0.02)


async def repeat(step: Callable[[], Awaitable[object]]) -> None:
    while True:
        await step()


async def main() -> None:
    guard, slots, never = asyncio.Lock(), asyncio.Semaphore(2), asyncio.Event()
    jobs: asyncio.Queue[int] = asyncio.Queue(1)
    tasks: list[object] = [asyncio.create_task(never.wait()) for _ in range(1000)]
    await asyncio.sleep(0.3)
    steps = [lambda: renew_token(guard), lambda: query(slots)] * 8
    steps += [lambda: produce(jobs), lambda: consume(jobs)]
    tasks += [asyncio.create_task(repeat(step)) for step in steps]
    await asyncio.sleep(1.5)
    print(*(f"{name} {total}" for name, total in waited.items()), file=sys.stderr)


asyncio.run(main())
