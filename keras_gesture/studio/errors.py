"""Converts exceptions to messages for the page."""

import errno
import os
import traceback

from keras_gesture.utils.logging import logger

_DISK_FULL_TEXTS = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT)]


def describe_error(error: Exception) -> str:
    """Returns the message of a user error. Any other error is logged with its traceback."""
    if any(text in str(error) for text in _DISK_FULL_TEXTS):
        return "The disk is full, so nothing was saved. Free some space, and try again."
    if isinstance(error, ValueError | OSError | ImportError):
        return str(error)
    logger.error("".join(traceback.format_exception(error)))
    return f"Unexpected {type(error).__name__}. The terminal shows the details."
