"""Highlights the modules of asyncio as HTML, with a worker for each CPU."""
import asyncio
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from pygments import formatters, highlight, lexers  # type: ignore


def render_page(path: Path) -> int:
    return len(highlight(path.read_text(), lexers.PythonLexer(), formatters.HtmlFormatter()))


if __name__ == "__main__":
    sources = sorted(Path(asyncio.__file__).parent.glob("*.py")) * 4
    workers = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(workers) if sys.argv[1] == "threads" else ProcessPoolExecutor(workers) as pool:
        print(sum(pool.map(render_page, sources)))
