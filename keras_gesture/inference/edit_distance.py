"""The distance between two sequences of labels."""

from collections.abc import Sequence

import numpy as np


def compute_edit_distance(first: Sequence[object], second: Sequence[object]) -> int:
    """Returns the Levenshtein distance between two label sequences."""
    row = columns = np.arange(len(second) + 1)
    second_labels = np.array(second, object)
    for index, label in enumerate(first, 1):
        row = np.append(index, np.minimum(row[1:] + 1, row[:-1] + (second_labels != label)))
        row = np.minimum.accumulate(row - columns) + columns  # Insertions, along the row.
    return int(row[-1])
