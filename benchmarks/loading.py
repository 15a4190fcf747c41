"""Data loading throughput for each storage format, compared with a PyTorch `DataLoader`."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

import keras_gesture as kg
from benchmarks.harness import Worker, print_table

_CLIP_COUNT, _UNIQUE_CLIP_COUNT, _JESTER_SAMPLE_COUNT = 240, 8, 118_562
_ROUNDS = 3
# The title, our dataset's directory, and the baseline's.
_FORMATS = [
    ("H.264, 60 frames of 320x240", "videos", "videos"),
    ("35 JPEGs of 176x100", "jpegs", "jpegs"),
    ("TFRecords of those JPEGs", "packed", "jpegs"),
]


def _generate_video(rng: np.random.Generator, frames: int, height: int, width: int) -> np.ndarray:
    """Returns a panning texture, whose decoding cost is similar to that of camera video."""
    texture = cv2.resize(rng.integers(0, 256, (40, 50, 3), "uint8"), (width + frames, height))
    return np.stack([texture[:, offset : offset + width] for offset in range(frames)])


def _write_datasets(root: Path) -> None:
    rng = np.random.default_rng(0)
    for i in range(_UNIQUE_CLIP_COUNT):
        kg.data.write_video(root / f"videos/a/{i}.mp4", _generate_video(rng, 60, 240, 320), fps=30)
        (root / f"jpegs/a/{i}").mkdir(parents=True)
        for number, frame in enumerate(_generate_video(rng, 35, 100, 176), 1):
            cv2.imwrite(str(root / f"jpegs/a/{i}/{number:05}.jpg"), frame)
    for i in range(_UNIQUE_CLIP_COUNT, _CLIP_COUNT):
        (root / f"videos/a/{i}.mp4").symlink_to(f"{i % _UNIQUE_CLIP_COUNT}.mp4")
        (root / f"jpegs/a/{i}").symlink_to(f"{i % _UNIQUE_CLIP_COUNT}")
    kg.data.pack(kg.data.read_catalog(root / "jpegs"), root / "packed")


def benchmark_loaders() -> None:
    rows = []
    with (
        tempfile.TemporaryDirectory() as root,
        Worker("loading_keras") as keras_worker,
        Worker("loading_torch") as torch_worker,
    ):
        _write_datasets(Path(root))
        for title, *directories in _FORMATS:
            jobs = list(zip((keras_worker, torch_worker), directories, strict=True))
            seconds = [
                [worker.call("measure_epochs", directory=f"{root}/{name}") for worker, name in jobs]
                for _ in range(_ROUNDS)
            ]
            rates = _CLIP_COUNT / np.median(seconds, axis=0)
            cells = (f"{first:.0f} / {second:.0f}" for first, second in rates)
            rows.append([title, *cells, "{:.1f}x / {:.1f}x".format(*rates[0] / rates[1])])
    header = ["", "Ours", "DataLoader", "Speed-up"]
    print_table("Training clips of 16x112x112 per second: first epoch / second", header, rows)


def benchmark_jester() -> None:
    """Loads a dataset with Jester's sample count, whose samples are symlinks to a few clips."""
    with tempfile.TemporaryDirectory() as directory, Worker("loading_keras") as worker:
        root, indices = Path(directory), range(_JESTER_SAMPLE_COUNT)
        _write_datasets(root)
        (root / "jester-v1-labels.csv").write_text("a\nb\n")
        (root / "jester-v1-train.csv").write_text("".join(f"{i};a\n" for i in indices))
        (root / "20bn-jester-v1").mkdir()
        for i in indices:
            (root / f"20bn-jester-v1/{i}").symlink_to(f"../jpegs/a/{i % _UNIQUE_CLIP_COUNT}")
        seconds, *memory_mb = worker.call("measure_jester", directory=directory)
    header = ["First batch, s", "MB after 5% of the epoch", "50%", "100%"]
    print_table(f"{len(indices):,} samples", header, [[f"{seconds:.1f}", *map(round, memory_mb)]])
