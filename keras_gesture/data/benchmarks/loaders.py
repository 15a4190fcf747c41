"""The public benchmarks as `tf.data` datasets.

They output RGB unless `modalities` is set. The `"train"` split is shuffled and augmented only with
`training=True`. A partial download raises an error that lists the missing files, unless
`skip_broken=True`.
"""

from typing import Any

from keras_gesture.data import benchmarks
from keras_gesture.data.loading import from_directory
from keras_gesture.utils.types import Dataset, StrPath


def jester(root: StrPath, split: str, **options: Any) -> Dataset:
    """Loads a split of Jester.

    Args:
        root: The directory of the download.
        split: `"train"`, `"val"` or `"test"`. Test labels are -1 without `test-answers.csv`.
        **options: Arguments of `from_directory`. `modalities` defaults to RGB only.

    Returns:
        A `tf.data.Dataset` of (clip, label index), as from `from_directory`.

    Example:

    >>> clips = kg.data.jester("data/jester", "train", training=True)  # doctest: +SKIP
    """
    return from_directory(benchmarks.read("jester", root, split), **options)


def egogesture(root: StrPath, split: str, **options: Any) -> Dataset:
    """Loads a split of EgoGesture (RGB and depth).

    Args:
        root: The directory of the download.
        split: `"train"`, `"val"`, `"test"`, `"random-train"` or `"random-test"`.
        **options: Arguments of `from_directory`. `modalities` defaults to RGB only.

    Returns:
        A `tf.data.Dataset` of (clip, label index), as from `from_directory`.

    Example:

    >>> clips = kg.data.egogesture("data/egogesture", "val", frames=32)  # doctest: +SKIP
    """
    return from_directory(benchmarks.read("egogesture", root, split), **options)


def isogd(root: StrPath, split: str, **options: Any) -> Dataset:
    """Loads a split of IsoGD (RGB and depth).

    Args:
        root: The directory of the download.
        split: `"train"`, `"val"` or `"test"`.
        **options: Arguments of `from_directory`. `modalities` defaults to RGB only.

    Returns:
        A `tf.data.Dataset` of (clip, label index), as from `from_directory`.

    Example:

    >>> clips = kg.data.isogd("data/isogd", "val", modalities="depth")  # doctest: +SKIP
    """
    return from_directory(benchmarks.read("isogd", root, split), **options)


def nvgesture(root: StrPath, split: str, **options: Any) -> Dataset:
    """Loads a split of NVGesture (RGB, depth and infrared).

    Args:
        root: The directory of the download.
        split: `"train"` or `"test"`.
        **options: Arguments of `from_directory`. `modalities` defaults to RGB only.

    Returns:
        A `tf.data.Dataset` of (clip, label index), as from `from_directory`.

    Example:

    >>> clips = kg.data.nvgesture("data/nvgesture", "test", size=224)  # doctest: +SKIP
    """
    return from_directory(benchmarks.read("nvgesture", root, split), **options)


def ipn_hand(root: StrPath, split: str, *, background: bool = False, **options: Any) -> Dataset:
    """Loads a split of IPN Hand (RGB, `"mask"` and `"rgb_flow"`).

    Args:
        root: The directory of the download.
        split: `"train"` or `"test"`.
        background: Whether to include the "no gesture" class `D0X`.
        **options: Arguments of `from_directory`. `modalities` defaults to RGB only.

    Returns:
        A `tf.data.Dataset` of (clip, label index), as from `from_directory`.

    Example:

    >>> clips = kg.data.ipn_hand("data/ipn_hand", "test", background=True)  # doctest: +SKIP
    """
    catalog = benchmarks.read("ipn_hand", root, split, background=background)
    return from_directory(catalog, **options)
