"""Orders the files of a frame directory by the numbers in their names."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from statistics import median_low

from keras_gesture.data.video.base import VideoError

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")


def _get_stem(name: str) -> str:
    return name.rpartition(".")[0]


def _measure_regularity(values: Sequence[Decimal]) -> int:
    """Counts the steps between sorted `values` that are near the median; -1 for duplicates."""
    steps = [b - a for a, b in pairwise(sorted(values))]
    median = median_low(steps)
    return sum(abs(step - median) <= median / 4 for step in steps) if min(steps) else -1


def _parse_numbers(texts: Sequence[str]) -> dict[str, Decimal]:
    """Parses digits after a dot as a fraction (1.25 < 1.5) or as a counter (1.9 < 1.10).

    It selects the interpretation with the more regular steps.
    """
    parts = {text: text.partition(".")[::2] for text in texts}
    width = max(len(digits) for _, digits in parts.values())
    counters = {x: Decimal(whole + digits.zfill(width)) for x, (whole, digits) in parts.items()}
    interpretations = {text: Decimal(text) for text in parts}, counters
    return max(interpretations, key=lambda x: len(x) > 1 and _measure_regularity([*x.values()]))


def _check_one_sequence(directory: object, names: Sequence[str], numbers: list[list[str]]) -> None:
    patterns = [_NUMBER.sub("#", _get_stem(name)).lower() for name in names]
    if len({tuple(row[:1]) for row in numbers}) == len(names):  # The first number orders them.
        patterns = ["".join(pattern.partition("#")[:2]) for pattern in patterns]
    (expected, count), *others = Counter(patterns).most_common()
    if others and count > 1 and 2 * count >= len(names):
        outlier = next(name for name, x in zip(names, patterns, strict=True) if x != expected)
        cause = f"{outlier} is not named like {names[patterns.index(expected)]}"
        raise VideoError(directory, f"{cause}, so its frame index is unknown. Move or rename it")


def sort_frame_names(directory: object, names: Sequence[str]) -> list[str]:
    """Sorts naturally ordered `names` by time. Raises if they are not one numbered sequence."""
    numbers = [_NUMBER.findall(_get_stem(name)) for name in names]
    _check_one_sequence(directory, names, numbers)
    if not any("." in text for row in numbers for text in row):
        return list(names)
    columns = [_parse_numbers(texts) for texts in zip(*numbers, strict=False)]
    keys = [[values[text] for values, text in zip(columns, row, strict=False)] for row in numbers]
    return [names[index] for index in sorted(range(len(names)), key=keys.__getitem__)]


def measure_number_span(names: Sequence[str]) -> float | None:
    """Returns the median step of the frame numbers times the frame count, or None without any."""
    values = [float(x) for name in names for x in _NUMBER.findall(_get_stem(name))[-1:]]
    return median_low(b - a for a, b in pairwise(values)) * len(names) if len(values) > 1 else None
