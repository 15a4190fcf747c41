"""Reports the progress of a long job to a callback, which can cancel the job by raising."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from keras_gesture.utils.logging import track_progress

ProgressFunction = Callable[[str, int, int], object]  # Takes (stage, completed, total).
_callback: ContextVar[ProgressFunction | None] = ContextVar("progress_callback", default=None)


@contextmanager
def send_progress_to(callback: ProgressFunction | None) -> Iterator[None]:
    """Sets the receiver of `notify_progress` for the current thread, within the block."""
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def notify_progress(stage: str, completed: int = 0, total: int = 1) -> None:
    if callback := _callback.get():
        callback(stage, completed, total)


def track_stage[T](items: Iterable[T], stage: str, total: int) -> Iterator[T]:
    """Yields `items` under a progress bar, and notifies the callback of each completed one."""
    notify_progress(stage, 0, total)
    for completed, item in enumerate(track_progress(items, stage, total), 1):
        yield item
        notify_progress(stage, completed, total)
