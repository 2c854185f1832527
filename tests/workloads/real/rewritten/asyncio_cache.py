"""Resolves places through a cache in front of a slow peer."""
import asyncio
import hashlib
import sys


class GeoCache:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.places: dict[int, bytes] = {}

    async def fetch(self) -> bytes:
        reader, writer = await asyncio.open_connection("127.0.0.1", 21300)
        writer.write(b"4\n")
        place = await reader.readline()
        writer.close()
        return place

    async def lookup(self, key: int) -> bytes:
        early = await self.fetch() if sys.argv[1] == "outside" and key not in self.places else None
        async with self.lock:
            if key not in self.places:
                self.places[key] = early or await self.fetch()
            return self.places[key]


async def worker(cache: GeoCache, first: int) -> None:
    for key in range(first, first + 25):
        hashlib.pbkdf2_hmac("sha256", await cache.lookup(key), b"salt", 2000)


async def main() -> None:
    cache = GeoCache()
    await asyncio.gather(*(worker(cache, 25 * index) for index in range(16)))


asyncio.run(main())
