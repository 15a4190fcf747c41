"""The `validation_split` and `subset` arguments of `from_directory`."""

from typing import Any

from keras_gesture.data.catalog import Catalog
from keras_gesture.data.leakage import count_held_out
from keras_gesture.data.splits import describe_held_out
from keras_gesture.utils.logging import logger
from keras_gesture.utils.validation import check_choice


def check_subset_arguments(validation_split: Any, subset: str | None) -> None:
    """Raises unless both arguments are valid or both are unset. As in Keras, 0 counts as unset."""
    check_choice("subset", subset, ("training", "validation", "both", None))
    if validation_split and not (isinstance(validation_split, float) and 0 < validation_split < 1):
        raise ValueError(
            f"`validation_split` must be between 0 and 1. Received: {validation_split=}"
        )
    if bool(validation_split) != bool(subset):
        raise ValueError(
            "`validation_split` and `subset` must be set together. "
            f"Received: {validation_split=}, {subset=}"
        )


def select_subsets(
    catalog: Catalog, validation_split: float | None, subset: str | None, seed: int, like: Any
) -> dict[str | None, Catalog]:
    """Returns the requested catalogs by subset name, which is None without a split.

    `catalog` must be as it was read, with its own label order and its unreadable samples. Either
    change would alter the split, so two calls could return overlapping subsets.

    Raises:
        ValueError: If the dataset `like` is a training subset that overlaps the validation subset.
    """
    if not validation_split:
        return {None: catalog}
    train, val = catalog.split(validation_split, seed=seed)
    if subset != "validation":
        logger.info(f"Using {len(train.samples)} of {len(catalog.samples)} videos for training.")
    if subset == "training":
        return {"training": train}
    is_like_training = hasattr(like, "catalog") and like.loader_options.subset == "training"
    if subset == "validation" and is_like_training and count_held_out(like.catalog, val)["nothing"]:
        raise ValueError(
            "The validation subset overlaps the training subset `like`. Pass the same "
            '`validation_split` and `seed` to both calls, or use `subset="both"`. '
            f"Received: {validation_split=}, {seed=}"
        )
    description = describe_held_out(count_held_out(train, val))
    logger.info(f"Using {len(val.samples)} videos for validation. {description}")
    return {"training": train, "validation": val} if subset == "both" else {"validation": val}
