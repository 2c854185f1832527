"""Locks whose waits are known. The first argument is the mode.

It ends by printing the nanoseconds that the work took.
"""
import gc
import hashlib
import queue
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Callable, ContextManager

Work = Callable[[int], object]
BLOCK = bytes(1 << 20)


def score_rows(count: int) -> int:
    total = 0
    for row in range(count):
        total += row * row % 7
    return total


def checksum() -> bytes:
    """Releases the GIL."""
    return hashlib.sha512(BLOCK).digest()


class Index:
    def __init__(self, lock: ContextManager[object]) -> None:
        self.lock = lock

    def add_blocks(self, count: int) -> None:
        for _ in range(count):
            with self.lock:  # add takes
                checksum()
            time.sleep(0.0005)


def transfer(source: ContextManager[object], sink: ContextManager[object]) -> None:
    with source:
        time.sleep(0.1)
        with sink:  # transfer is stuck
            print("never")


def in_threads(work: Work, amount: int, threads: int = 3) -> None:
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [amount] * threads))


def in_processes(work: Work, amount: int) -> None:
    with ProcessPoolExecutor(3) as pool:
        pool.submit(work, amount).result()


def unequal_holders() -> None:
    """Two threads want the GIL throughout. One spends it 3 to 1."""
    def long_part() -> None:
        score_rows(300_000)

    def short_part() -> None:
        score_rows(100_000)

    def work(rounds: int) -> None:
        for _ in range(rounds):
            long_part()
            short_part()

    in_threads(work, 14, threads=2)


def idle() -> None:
    """Queues, events and joins wait on locks too, but for work."""
    plain: queue.Queue[int] = queue.Queue()
    simple: queue.SimpleQueue[int] = queue.SimpleQueue()
    event = threading.Event()

    def consume(source: "queue.Queue[int] | queue.SimpleQueue[int]") -> None:
        while source.get(timeout=5):
            pass

    threads = [threading.Thread(target=event.wait)] + [
        threading.Thread(target=consume, args=[source])
        for source in (plain, plain, simple, simple)
    ]
    for thread in threads:
        thread.start()
    for item in [1] * 10 + [0] * 2:
        time.sleep(0.03)
        plain.put(item)
        simple.put(item)
    event.set()
    for thread in threads:
        thread.join()


def deadlock() -> None:
    a, b = threading.Lock(), threading.Lock()
    for pair in (a, b), (b, a):
        threading.Thread(target=transfer, args=pair, daemon=True).start()
    time.sleep(0.3)
    print("stuck", flush=True)
    time.sleep(60)


def make_cycles(rounds: int) -> None:
    for _ in range(rounds):
        cycle: list[object] = []
        cycle.append(cycle)


def garbage() -> None:
    """Each collection goes through all that is alive, and takes far longer than the work between two."""
    alive: list[list[int]] = [[] for _ in range(200_000)]
    end = time.monotonic() + 1.2

    def collect_often() -> None:
        while time.monotonic() < end:
            make_cycles(100)
            gc.collect()

    def score() -> None:
        while time.monotonic() < end:
            score_rows(1000)

    threading.Thread(target=score).start()
    collect_often()
    alive.clear()


MODES: dict[str, Callable[[], None]] = {
    "gil": unequal_holders,
    "endless": lambda: in_threads(score_rows, 1 << 60),
    "processes": lambda: in_processes(score_rows, 8_000_000),
    "lock": lambda: in_threads(Index(threading.Lock()).add_blocks, 200),
    "rlock": lambda: in_threads(Index(threading.RLock()).add_blocks, 50),
    "idle": idle,
    "garbage": garbage,
    "deadlock": deadlock,
}

if __name__ == "__main__":
    start = time.monotonic_ns()
    MODES[sys.argv[1]]()
    print("elapsed", time.monotonic_ns() - start, file=sys.stderr)
