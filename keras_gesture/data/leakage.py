"""Detection of leakage between training and validation samples."""

from collections import Counter
from itertools import compress

import numpy as np

from keras_gesture.data.catalog import Catalog, find_groups
from keras_gesture.data.splits import Groups
from keras_gesture.utils.logging import format_list, logger


def _find_joint_groups(train: Catalog, val: Catalog) -> tuple[Groups, np.ndarray]:
    samples = [*train.samples, *val.samples]
    return find_groups(samples), np.arange(len(samples)) < len(train.samples)


def remove_training_samples(train: Catalog, val: Catalog) -> Catalog:
    """Returns `val` without the samples that share frames with `train`, unless all of them do."""
    groups, is_training = _find_joint_groups(train, val)
    overlaps = groups.find_overlaps(is_training)[~is_training]
    if overlaps.all() or not overlaps.any():
        return val
    names = [sample.name for sample in compress(val.samples, overlaps)]
    logger.warning(
        f"{len(names)} of {len(overlaps)} validation videos are also in the training set, so they "
        f"are not scored:{format_list(names, 5)}"
    )
    return val.with_samples(list(compress(val.samples, ~overlaps)))


def count_held_out(train: Catalog, val: Catalog) -> Counter[str]:
    """Counts `val` samples by held-out unit: "person", "recording", "segment" or "nothing"."""
    groups, is_training = _find_joint_groups(train, val)
    overlaps = groups.find_overlaps(is_training)
    counts = groups.count_held_out(is_training, ~is_training & ~overlaps)
    return counts + Counter(nothing=int(overlaps.sum()))
