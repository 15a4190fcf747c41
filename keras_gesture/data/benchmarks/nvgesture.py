"""NVGesture (Molchanov et al., 2016): one gesture per recording, captured by three sensors."""

from pathlib import Path

from keras_gesture.data.benchmarks.layout import require_path, translate_parse_errors
from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.readers.tables import read_rows

SPLITS = ("train", "test")
_CLASSES = [str(n) for n in range(1, 26)]
_SENSORS = {"rgb": "color", "depth": "depth", "infrared": "duo_left"}


def read(root: Path, split: str) -> Catalog:
    """Each sensor has its own zero-based, half-open frame range. Directory names are not labels."""
    stem, samples = f"nvgesture_{split}_correct_cvpr2016", []
    for location, row in read_rows(require_path(root, f"{stem}_v2.lst", f"{stem}.lst"), " "):
        with translate_parse_errors(location, row):
            fields = {key: rest for key, *rest in (cell.split(":") for cell in row)}
            directory, person = root / fields["path"][0], Path(fields["path"][0]).name.split("_")[0]
            label = _CLASSES[_CLASSES.index(fields["label"][0])]
            sensors = {name: fields[sensor] for name, sensor in _SENSORS.items()}
            files = {name: directory / f"{stem}.avi" for name, (stem, _, _) in sensors.items()}
            frames = {name: (int(first), int(stop)) for name, (_, first, stop) in sensors.items()}
        samples.append(Sample(files, label, frames=frames, person=person))
    return Catalog(samples, _CLASSES, ["rgb"])
