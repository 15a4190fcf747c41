"""The per-class thresholds of a recognizer."""

import math
from collections.abc import Iterator, Mapping, MutableMapping
from numbers import Real


class Thresholds(MutableMapping[str, float]):
    """The minimum score of an event by label.

    The labels are fixed, and so is the background's infinite threshold.
    """

    def __init__(self, values: Mapping[str, float]) -> None:
        self._values = dict(values)

    def __getitem__(self, label: str) -> float:
        return self._values[label]

    def __setitem__(self, label: str, threshold: float) -> None:
        if label not in self:
            raise ValueError(f"`threshold` has the label {label!r}, which is not in {[*self]}.")
        if self[label] == math.inf:
            if threshold != math.inf:
                raise ValueError(f"`threshold` cannot be set for the background class {label!r}.")
        elif not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise ValueError(f"`threshold` must be from 0 to 1. Received: {threshold=}")
        self._values[label] = float(threshold)

    def __delitem__(self, label: str) -> None:
        raise TypeError(f"The threshold of {label!r} cannot be deleted.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def copy(self) -> dict[str, float]:
        """Returns the current values, which `update` restores."""
        return dict(self._values)

    def override(self, threshold: float | Mapping[str, float] | None) -> None:
        """Sets the thresholds of some labels, or with a number those of all but the background."""
        if threshold is not None and not isinstance(threshold, Mapping):
            threshold = {label: threshold for label, value in self.items() if value <= 1}
        self.update(threshold or {})
