"""Runs one long task at a time in the background, with progress and cancellation."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

from keras_gesture.studio.errors import describe_error


class JobCanceledError(Exception):
    """Raised by `Job.report_progress` after a request to cancel."""


@dataclasses.dataclass
class Job:
    """A task's state. `status` is "running", "canceling", "canceled", "failed" or "done"."""

    id: int
    kind: str
    status: str = "running"
    stage: str = "Starting"
    fraction: float | None = None
    error: str = ""
    result: Any = None

    @property
    def is_active(self) -> bool:
        return self.status in ("running", "canceling")

    def report_progress(self, stage: str, fraction: float | None = None) -> None:
        if self.status == "canceling":
            raise JobCanceledError
        self.stage, self.fraction = stage, fraction

    def report_count(self, stage: str, completed: int, total: int) -> None:
        self.report_progress(stage, completed / total if 0 < completed < total else None)


class JobRunner:
    """Runs jobs in a thread. `job` is the current or last one."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self._lock, self._thread = threading.Lock(), threading.Thread()
        self._repeat = False

    def is_running(self, kind: str) -> bool:
        return bool(self.job and (self.job.kind, self.job.status) == (kind, "running"))

    def start(self, kind: str, task: Callable[[Job], Any], repeat: bool = False) -> Job:
        """Starts `task`. With `repeat`, a running job of this kind runs once more instead."""
        with self._lock:
            if self.job and self.job.is_active:
                if not (repeat and (self.job.kind, self.job.status) == (kind, "running")):
                    raise ValueError(f"Another task is running ({self.job.kind}). Wait for it.")
                self._repeat = True
                return self.job
            self.job, self._repeat = Job(self.job.id + 1 if self.job else 1, kind), False
            self._thread = threading.Thread(target=self._run, args=(self.job, task))
            self._thread.start()
            return self.job

    def cancel(self) -> None:
        """Requests that the job stop at its next progress report."""
        with self._lock:
            if self.job and self.job.is_active:
                self.job.status = "canceling"

    def close(self) -> None:
        """Cancels the job, and waits for it to stop."""
        self.cancel()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self, job: Job, task: Callable[[Job], Any]) -> None:
        while job.is_active:
            try:
                job.result, status = task(job), "done"
            except JobCanceledError:
                status = "canceled"
            except Exception as error:
                job.error, status = describe_error(error), "failed"
            with self._lock:
                if not (self._repeat and (status, job.status) == ("done", "running")):
                    job.status = status
                self._repeat = False
