"""Whole-model jobs on PyTorch, on a port of the model that `speed_keras.write_model` saved."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import read_memory_mb
from benchmarks.torch_model import TorchModel

torch.set_flush_denormal(True)  # As TensorFlow does.
_IMPORT_MB = read_memory_mb("VmRSS")


@functools.cache
def _load_model(directory: str) -> TorchModel:
    return TorchModel(Path(directory))


def _load_clips(directory: str, batch_size: int) -> list[torch.Tensor]:
    return [
        torch.from_numpy(clips[:batch_size]) for clips in np.load(f"{directory}/clips.npz").values()
    ]


def compute_error(directory: str) -> float:
    """Returns the maximum difference from the Keras scores, relative to the largest score."""
    expected = np.load(f"{directory}/scores.npy")
    actual = build_workload(directory, len(expected), training=False)()
    return float(abs(actual - expected).max() / expected.max())


def build_workload(
    directory: str, batch_size: int, training: bool, compiled: bool = False
) -> Callable[[], Any]:
    eager, clips = _load_model(directory).train(training), _load_clips(directory, batch_size)
    model: Any = torch.compile(eager, dynamic=False) if compiled else eager
    optimizer = torch.optim.SGD(eager.parameters(), 1e-5, momentum=0.9)

    def train() -> float:
        loss = torch.nn.functional.cross_entropy(model(*clips), torch.arange(batch_size))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    @torch.inference_mode()
    def predict() -> np.ndarray:
        return model(*clips).softmax(-1).numpy()

    return train if training else predict


def read_peak_mb() -> float:
    """Returns the peak resident memory since the last warm-up, excluding that of the imports."""
    return read_memory_mb("VmHWM") - _IMPORT_MB
