"""Making the next batches while the device works on this one."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from medbench.backends.compact import Input

Batch = Sequence[Input]
_SMALL_BYTES = 1_000_000


def prefetched(jobs: Iterator[Callable[[], Batch]], workers: int, *, small_too: bool) -> Generator[Batch, None, None]:
    """Yield each job's batch, in order. Threads work ahead, but on small batches only if `small_too`.

    On a CPU, a thread that makes a small batch would mostly take turns with the step for Python's lock.
    """
    for job in jobs:
        yield (batch := job())
        if workers and (small_too or sum(array.nbytes for array in batch) > _SMALL_BYTES):
            break
    else:
        return
    pool, waiting = ThreadPoolExecutor(workers, "medbench-batches"), deque[Future[Batch]]()
    try:
        for job in jobs:
            waiting.append(pool.submit(job))
            if len(waiting) > workers + 1:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
