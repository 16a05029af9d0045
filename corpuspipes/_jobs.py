"""A job is a repeatable piece of work that publishes one file. Any `concurrent.futures.Executor` can run it."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection

from corpuspipes._errors import CorpusError
from corpuspipes._storage.atomic import without_waiting
from corpuspipes._storage.progress import bar, showing
from corpuspipes._storage.secrets import Handover

Job = Callable[[], object]
Start = Callable[[Job], Callable[[], object]]  # Hands a job over, and returns what waits for its result.
Sizes = Sequence[int] | None  # The bytes that each job reads, for the bar.

_inherited: Sequence[Job] = ()


def run(
    jobs: Sequence[Job], title: str, workers: int | None = None, executor: Executor | None = None, sizes: Sizes = None
) -> None:
    """Do every job, on `executor` or else in threads."""
    if executor is not None:
        with _submitting(executor) as start:
            _share(jobs, title, sizes, start, start)
    elif workers == 1:
        with showing(title):
            _share(jobs, title, sizes, _here, _here)
    else:
        with ThreadPoolExecutor(workers or min(os.cpu_count() or 1, 8)) as pool, _submitting(pool) as start:
            _share(jobs, title, sizes, start, _here)  # A thread that waited for a lock could not be interrupted.


def run_heavy(jobs: Sequence[Job], title: str, workers: int, executor: Executor | None, sizes: Sizes = None) -> None:
    """For work that holds the GIL. Where processes can fork they inherit the jobs, which then need not pickle."""
    if executor is not None or min(workers, len(jobs)) <= 1:
        return run(jobs, title, 1, executor, sizes)
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    lifeline, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(min(workers, len(jobs)), context, _begin_worker, (jobs, lifeline, held))

    def start(job: Job) -> Callable[[], object]:
        return pool.submit(job).result

    with pool, lifeline, held:
        try:
            _share([partial(_do_inherited, number) for number in range(len(jobs))], title, sizes, start, start)
        except BrokenProcessPool as error:
            raise CorpusError(
                f"{title} stopped because a worker process died, perhaps for lack of memory. Finished work is kept, "
                "so run again, with fewer workers if need be."
            ) from error
        return pool.shutdown()


def _share(jobs: Sequence[Job], title: str, sizes: Sizes, start: Start, start_waiting: Start) -> None:
    """Jobs that another process has in hand are left to the end, so that ranks share the work."""
    results, steps = [start(partial(_unless_taken, job)) for job in jobs], sizes or [1] * len(jobs)
    with bar(title, sum(steps), "B" if sizes else "job") as progress:
        taken = []
        for job, result, step in zip(jobs, results, steps, strict=True):
            if result():
                progress.update(step)
            else:
                taken.append((job, step))
        for result, step in [(start_waiting(job), step) for job, step in taken]:
            result()
            progress.update(step)


def _unless_taken(job: Job) -> bool:
    with without_waiting():
        job()
        return True
    return False


def _here(job: Job) -> Job:
    return job


@contextmanager
def _submitting(executor: Executor) -> Iterator[Start]:
    futures: list[Future[object]] = []

    def start(job: Job) -> Callable[[], object]:
        futures.append(executor.submit(partial(_do, job, Handover())))
        return futures[-1].result

    try:
        yield start
    finally:
        for future in futures:
            future.cancel()


def _do(job: Job, secrets: Handover) -> object:
    return job()


def _begin_worker(jobs: Sequence[Job], lifeline: Connection, held: Connection) -> None:
    global _inherited
    _inherited = jobs
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # The workers fill the cores, and its threads do not survive a fork.
    held.close()
    threading.Thread(target=_end_with, args=(lifeline,), daemon=True).start()


def _end_with(lifeline: Connection) -> None:
    """A pool's workers would outlive a killed parent, and go on with their jobs after it had met an error."""
    with suppress(EOFError, OSError):
        lifeline.recv()
    os._exit(1)


def _do_inherited(number: int) -> None:
    _inherited[number]()
