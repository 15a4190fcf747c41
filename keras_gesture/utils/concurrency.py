"""Thread pools."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

THREAD_COUNT = min(os.cpu_count() or 1, 16)


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """An ordered, threaded `map` with bounded prefetch, for functions that release the GIL."""
    items = iter(items)
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        pending = [pool.submit(function, item) for item in islice(items, 2 * THREAD_COUNT)]
        while pending:
            pending += [pool.submit(function, item) for item in islice(items, 1)]
            yield pending.pop(0).result()
