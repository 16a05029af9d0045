"""A job is a repeatable piece of work that publishes one file. Any `concurrent.futures.Executor` can run it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

from tqdm import tqdm

from corpuspipes._storage.atomic import without_waiting

Job = Callable[[], object]


def run(jobs: Sequence[Job], title: str, workers: int | None = None, executor: Executor | None = None) -> None:
    """Do every job. Those that another process has in hand are left to the end, so that ranks share the work."""
    pool = executor or ThreadPoolExecutor(workers or min(os.cpu_count() or 1, 8))
    futures = [pool.submit(_unless_taken, job) for job in jobs]
    bar = tqdm(desc=title, total=len(jobs), unit="file", delay=1, disable=None)
    try:
        for future in futures:
            bar.update(future.result())
        for job, future in zip(jobs, futures, strict=True):
            if not future.result():
                job()
                bar.update()
    finally:
        for future in futures:
            future.cancel()
        if executor is None:
            pool.shutdown()
        bar.close()


def _unless_taken(job: Job) -> bool:
    with without_waiting():
        job()
        return True
    return False
