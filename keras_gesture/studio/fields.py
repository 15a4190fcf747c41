"""Validates the fields of JSON requests."""

import math
from typing import Any


def get_field[T](request: Any, name: str, expected_type: type[T]) -> T:
    """Returns `request[name]`. Raises `ValueError` if it is missing or has another type."""
    value: Any = request.get(name) if isinstance(request, dict) else None
    if expected_type is float and type(value) is int and abs(value) < 2**53:
        value = float(value)
    if (type(value) is float and not math.isfinite(value)) or type(value) is not expected_type:
        raise ValueError(
            f"`{name}` must be of type {expected_type.__name__}. Received: {name}={value!r:.60}"
        )
    return value


def get_strings(request: Any, name: str) -> list[str]:
    return [get_field({name: value}, name, str) for value in get_field(request, name, list)]
