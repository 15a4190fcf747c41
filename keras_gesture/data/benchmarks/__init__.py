"""Readers for the public gesture benchmarks, in their published layouts."""

from pathlib import Path

from keras_gesture.data.benchmarks import egogesture, ipn_hand, isogd, jester, nvgesture
from keras_gesture.data.catalog import Catalog
from keras_gesture.utils.types import StrPath
from keras_gesture.utils.validation import check_choice

_MODULES = (jester, egogesture, isogd, nvgesture, ipn_hand)
NAMES = {module.__name__.rpartition(".")[2]: module for module in _MODULES}
_SPLIT_ALIASES = {"validation": "val", "valid": "val"}


def read(name: str, root: StrPath, split: str, **options: object) -> Catalog:
    """Lists one split of a benchmark from its annotations. The videos do not have to exist.

    Args:
        name: `"jester"`, `"egogesture"`, `"isogd"`, `"nvgesture"` or `"ipn_hand"`.
        root: The directory of the download.
        split: `"train"`, `"val"` or `"test"`, if the benchmark has it.
        **options: `background=True` includes IPN Hand's "no gesture" class.

    Returns:
        A `Catalog`.

    Raises:
        FileNotFoundError: If `root` or the annotation file does not exist.
        ValueError: If `name` or `split` is unknown, or an annotation cannot be parsed.

    Example:

    >>> _ = Path("train_list.txt").write_text("train/001/M_00001.avi train/001/K_00001.avi 26")
    >>> kg.data.benchmarks.read("isogd", ".", "train").samples[0].label
    '26'
    """
    check_choice("name", name, NAMES)
    split = _SPLIT_ALIASES.get(split, split)
    check_choice("split", split, NAMES[name].SPLITS)
    if not Path(root).is_dir():
        raise FileNotFoundError(f"{root}: there is no such directory.")
    return NAMES[name].read(Path(root), split, **options)


def get_default_split(name: str, trained_on: str | None = None) -> str:
    """Returns the evaluation split of benchmark `name` for the training split `trained_on`."""
    check_choice("name", name, NAMES)
    return "random-test" if trained_on == "random-train" else str(NAMES[name].SPLITS[1])
