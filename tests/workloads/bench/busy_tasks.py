"""busy_tasks.py IDLE: six asyncio tasks pass a lock around, beside IDLE that wait for good."""
import asyncio
import sys
import time


async def count(lock: asyncio.Lock) -> None:
    for _ in range(20000):
        async with lock:
            await asyncio.sleep(0)


async def main() -> None:
    never, lock = asyncio.Event(), asyncio.Lock()
    idle = [asyncio.create_task(never.wait()) for _ in range(int(sys.argv[1]))]
    await asyncio.sleep(0)
    began = time.monotonic_ns()
    await asyncio.gather(*(count(lock) for _ in range(6)))
    print("elapsed", time.monotonic_ns() - began, file=sys.stderr)
    never.set()
    await asyncio.gather(*idle)


asyncio.run(main())
