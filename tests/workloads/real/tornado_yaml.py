"""Serves the feature flags of flags.yaml, which it reloads by a timer."""
import asyncio
import sys
from pathlib import Path

import yaml  # type: ignore
from tornado import ioloop, web

FLAGS: dict[str, dict[str, object]] = {}


def reload_flags() -> None:
    FLAGS.update(yaml.load(Path("flags.yaml").read_text(), getattr(yaml, sys.argv[1])))


class Flag(web.RequestHandler):
    def get(self, name: str) -> None:
        self.write(FLAGS[name])


async def main() -> None:
    reload_flags()
    ioloop.PeriodicCallback(reload_flags, 500).start()
    web.Application([("/(.+)", Flag)]).listen(21202, "127.0.0.1")
    await asyncio.Event().wait()


asyncio.run(main())
