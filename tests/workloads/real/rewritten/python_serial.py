"""Indexes a site's pages, and renders them."""
import multiprocessing
import sys


def build_index(page: int) -> int:
    return sum(len(str(page * word)) for word in range(400_000))


def render(words: int) -> int:
    return sum(len(f"<p>{words + word}</p>") for word in range(400_000))


if __name__ == "__main__":
    with multiprocessing.Pool() as pool:
        pages = range(32)
        index = list(map(build_index, pages)) if sys.argv[1] == "parent" else pool.map(build_index, pages)
        print(sum(pool.map(render, index)))
