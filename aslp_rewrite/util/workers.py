"""A pool of forked worker processes. A worker that is killed, as for lack of memory, loses only its current item."""

import gc
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeVar

from aslp_rewrite.util import libc

Item = TypeVar("Item")
Result = TypeVar("Result")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def map_in_workers(
    work: Callable[[Item], Result], on_killed: Callable[[Item], Result], items: Sequence[Item], worker_count: int
) -> Iterator[Result]:
    """Yield `work(item)` for each of `items` in order of completion, or `on_killed(item)` if its worker died.

    An exception from `work` is raised in the caller, and stops the other workers.
    """
    pending, busy = deque(range(len(items))), dict[Connection, int]()
    processes: list[BaseProcess] = []

    def start_worker() -> Connection:
        parent_end, child_end = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=_run_worker, args=(work, items, pending[0], child_end)
        )
        process.start()
        processes.append(process)
        child_end.close()
        return parent_end

    try:
        while pending or busy:
            while pending and len(busy) < worker_count:
                connection = start_worker()
                busy[connection] = pending.popleft()
            ready = wait(list(busy))
            for connection in [connection for connection in busy if connection in ready]:
                index = busy.pop(connection)
                try:
                    result, error = connection.recv()
                    connection.send(pending[0] if pending else None)
                except (EOFError, ConnectionError):
                    result, error = on_killed(items[index]), None
                else:
                    busy.update({connection: pending.popleft()} if pending else {})
                if error:
                    raise error
                yield result
    finally:
        for process in processes if busy else []:
            process.terminate()
        for process in processes:
            process.join()


def _run_worker(work: Callable[[Item], Result], items: Sequence[Item], index: int | None, parent: Connection) -> None:
    for number in _STOP_SIGNALS:
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _raise_system_exit)
    libc.set_parent_death_signal()
    # The command line turns collection off, which suits one file but not thousands.
    gc.freeze()
    gc.enable()
    while index is not None and _is_parent_alive():
        parent.send(_call_and_catch(work, items[index]))
        index = parent.recv()


def _call_and_catch(work: Callable[[Item], Result], item: Item) -> tuple[Result | None, Exception | None]:
    try:
        return work(item), None
    except Exception as error:
        return None, error


def _is_parent_alive() -> bool:
    """Return False if the parent died before PR_SET_PDEATHSIG was set."""
    parent = multiprocessing.parent_process()
    return parent is not None and parent.pid == os.getppid()


def _raise_system_exit(number: int, frame: object) -> None:
    """Ignore further stop signals, so that none can interrupt the clean-up, and exit."""
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    raise SystemExit(1)
