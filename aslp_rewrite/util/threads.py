"""Runs work that releases the GIL (numpy, hashing, compression, decoding) on every core."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Beyond this the threads mostly wait for the GIL.
_MAX_THREAD_COUNT = 8
_MIN_THREADED_SIZE = 1 << 20


def map_in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], size: int = _MIN_THREADED_SIZE
) -> list[Result]:
    """Return `work(item)` for each of `items`, in threads if the job's `size` in bytes is large enough.

    Importing concurrent.futures would take a tenth of a small rewrite.
    """
    if size < _MIN_THREADED_SIZE:
        return [work(item) for item in items]
    results: dict[int, Result] = {}
    failures: list[BaseException] = []
    pending = iter(range(len(items)))

    def run_pending() -> None:
        try:
            for index in pending:
                if failures:
                    return
                results[index] = work(items[index])
        except BaseException as failure:
            failures.append(failure)

    extra_thread_count = min(len(os.sched_getaffinity(0)), _MAX_THREAD_COUNT, len(items)) - 1
    threads = [threading.Thread(target=run_pending, daemon=True) for _ in range(extra_thread_count)]
    for thread in threads:
        thread.start()
    run_pending()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]
