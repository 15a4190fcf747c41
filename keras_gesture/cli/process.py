"""Process-wide state that only the CLI may change: signal handlers and output redirection."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class Terminated(KeyboardInterrupt):
    """Raised on a termination signal. It unwinds like Ctrl-C, so output files are finalized."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_status = 128 + signal_number


@contextmanager
def handle_termination() -> Iterator[None]:
    """Raises `Terminated` on SIGTERM, SIGHUP or SIGBREAK, unless it is ignored, as by `nohup`."""
    numbers = [getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
    is_main_thread = threading.current_thread() is threading.main_thread()
    handled = [n for n in numbers if n and is_main_thread and signal.getsignal(n) == signal.SIG_DFL]

    def set_handlers(handler: Any) -> None:
        for number in handled:
            signal.signal(number, handler)

    def raise_terminated(number: int, _frame: object) -> None:
        set_handlers(signal.SIG_IGN)  # A closing terminal sends SIGHUP more than once.
        raise Terminated(number)

    set_handlers(raise_terminated)
    try:
        yield
    finally:
        set_handlers(signal.SIG_DFL)


def import_libraries_quietly() -> None:
    """Imports Keras with output suppressed: native libraries print before reading a log level.

    The import creates many long-lived objects. They are frozen, because garbage collection during
    the import and at exit would take a large part of a short command's run time.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if "keras" in sys.modules:
        return
    gc.disable()
    try:
        with suppress_output():
            import keras

            if keras.backend.backend() == "tensorflow":
                import tensorflow as tf

                tf.config.list_physical_devices()  # Logs an error if CUDA has no driver.
            if sys.platform == "darwin":  # Both define the same Objective-C classes.
                with suppress(ImportError):
                    import av  # noqa: F401
                    import cv2  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def suppress_output() -> Iterator[None]:
    """Redirects file descriptors 1 and 2 to the null device, unless KERAS_GESTURE_DEBUG is set."""

    def flush_streams() -> None:
        sys.stdout.flush()
        sys.stderr.flush()

    flush_streams()
    # On Windows, `dup2` closes a console's handle, and Python's next write to it raises.
    fds = [fd for fd in (1, 2) if not (sys.platform == "win32" and os.isatty(fd))]
    saved_fds = {} if os.environ.get("KERAS_GESTURE_DEBUG") else {fd: os.dup(fd) for fd in fds}
    with open(os.devnull, "w") as devnull:  # noqa: PTH123
        for fd in saved_fds:
            os.dup2(devnull.fileno(), fd)
    try:
        yield
    finally:
        flush_streams()
        for fd, saved_fd in saved_fds.items():
            os.dup2(saved_fd, fd)
            os.close(saved_fd)
