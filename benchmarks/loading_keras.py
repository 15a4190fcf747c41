"""Data loading jobs for keras_gesture."""

import time
from functools import partial

import numpy as np
import tensorflow  # noqa: F401  Imported here to exclude it from the measurements.

import keras_gesture as kg
from benchmarks.harness import read_memory_mb

_JESTER_BATCH_SIZE = 64


def measure_epochs(directory: str) -> list[float]:
    """Returns the seconds of two epochs. The first includes setup, which reads every file."""
    timestamps = [time.perf_counter()]
    dataset = kg.data.from_directory(directory, training=True)
    for _ in range(2):
        sum(1 for _ in dataset)
        timestamps.append(time.perf_counter())
    return np.diff(timestamps).tolist()


def measure_jester(directory: str) -> list[float]:
    """Returns the seconds to the first batch, then MB at three points of an epoch of 2 frames."""
    start = time.perf_counter()
    load = partial(kg.data.jester, directory, "train", batch_size=_JESTER_BATCH_SIZE, training=True)
    next(iter(load(frames=32)))
    seconds, dataset = time.perf_counter() - start, load(frames=2)
    steps = [round(fraction * len(dataset)) for fraction in (0.05, 0.5, 1)]
    return [seconds] + [read_memory_mb("VmRSS") for n, _ in enumerate(dataset, 1) if n in steps]
