"""Argument validation."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any


def check_choice(name: str, value: object, choices: Sequence[object] | Mapping[Any, Any]) -> None:
    if value not in list(choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"`{name}` must be one of {listed}. Received: {name}={value!r}")


def check_integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be an integer >= {minimum}. Received: {name}={value!r}")
    return int(value)
