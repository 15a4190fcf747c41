"""ChaLearn's IsoGD (Wan et al., 2016): an RGB and a depth video per gesture."""

from pathlib import Path

from keras_gesture.data.benchmarks.layout import require_path, translate_parse_errors
from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.readers.tables import read_rows

SPLITS = ("train", "val", "test")
_CLASSES = [str(n) for n in range(1, 250)]


def read(root: Path, split: str) -> Catalog:
    """Labels are optional, because the validation and test lists were first released without."""
    stem, samples = "valid" if split == "val" else split, []
    path = require_path(root, f"{stem}_list.txt", f"{stem}.txt", f"{split}.txt")
    for location, row in read_rows(path, " "):
        with translate_parse_errors(location, row):
            rgb, depth, *rest = filter(None, row)
            label = _CLASSES[_CLASSES.index(rest[0])] if rest else None
        samples.append(Sample({"rgb": f"{root}/{rgb}", "depth": f"{root}/{depth}"}, label))
    return Catalog(samples, _CLASSES, ["rgb"])
