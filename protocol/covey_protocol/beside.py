"""Threads that live and die with a service."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor


@contextlib.contextmanager
def beside(
    name: str, jobs: Sequence[Callable[[], object]], stop: threading.Event
) -> Iterator[None]:
    """Each job runs until `stop`, which is set when the block or any job ends.

    A service is better restarted than left half alive. A job's error is raised after the block.
    """
    with ThreadPoolExecutor(max(1, len(jobs)), name) as threads:
        running = [threads.submit(job) for job in jobs]
        for job in running:
            job.add_done_callback(lambda _: stop.set())
        try:
            yield
        finally:
            stop.set()
    for job in running:
        job.result()
