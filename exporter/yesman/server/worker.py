"""The one thread that runs the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Thread

from yesman.server.job import Job
from yesman.server.scheduler import Scheduler


class Worker:
    """Owns `scheduler` between `start` and `stop`, and blocks while it has no job."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._submitted: SimpleQueue[Job | None] = SimpleQueue()  # None stops the thread
        self._thread = Thread(target=self._run_loop, name="yesman-worker", daemon=True)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def stop(self) -> None:
        """Wait for the current iteration to end, and abandon all jobs."""
        self._submitted.put(None)
        self._thread.join()

    @contextmanager
    def submit_job(self, job: Job) -> Iterator[None]:
        """Queue `job`, and cancel it if it is unfinished when the block exits."""
        self._submitted.put(job)
        try:
            yield
        finally:
            job.is_cancelled = True

    def _run_loop(self) -> None:
        while True:
            while self.scheduler.is_idle or not self._submitted.empty():
                if (job := self._submitted.get()) is None:
                    return
                self.scheduler.queued.append(job)
            self.scheduler.run_iteration()
