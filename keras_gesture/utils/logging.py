"""The package's logger, and progress bars. Both write to standard error."""

import logging
import sys
from collections.abc import Iterable, Sequence

from tqdm import tqdm


class _DefaultHandler(logging.Handler):
    """Prints above any progress bar, unless the application logs to a stream itself."""

    def emit(self, record: logging.LogRecord) -> None:
        if not any(type(handler) is logging.StreamHandler for handler in logging.root.handlers):
            tqdm.write(f"{record.name}: {record.getMessage()}", file=sys.stderr)


logger = logging.getLogger("keras_gesture")
logger.addHandler(_DefaultHandler())
logger.setLevel(logger.level or logging.INFO)


def track_progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """Shows a bar once the work has taken a second, if the logger's level allows it."""
    if not logger.isEnabledFor(logging.INFO):
        return items
    interval = 0.1 if sys.stderr.isatty() else 10
    return tqdm(items, label, total, leave=False, delay=1, mininterval=interval, file=sys.stderr)


def format_list(items: Sequence[object], max_count: int = 10) -> str:
    """Formats `items` for a message, one on each line."""
    rest = [f"... and {len(items) - max_count} more"] if len(items) > max_count else []
    return "".join(f"\n  {line}" for line in [*items[:max_count], *rest])
