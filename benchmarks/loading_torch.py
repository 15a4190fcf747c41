"""The data loading baseline: a `DataLoader` with one worker per core, using decord and Pillow.

It does less work than keras_gesture: a fixed-size crop, no color jitter and no file validation.
"""

import os
import random
import time
from pathlib import Path

import decord
import numpy as np
import torch
from PIL import Image

_WORKER_COUNT = os.cpu_count() or 1


def _sample_frame_indices(frame_count: int) -> list[int]:
    return [int((segment + random.random()) * frame_count / 16) for segment in range(16)]


class _ClipDataset(torch.utils.data.Dataset[np.ndarray]):
    def __init__(self, directory: str) -> None:
        self.paths = sorted(Path(directory).glob("*/*"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        if (path := self.paths[index]).is_dir():
            files = sorted(path.iterdir())
            images = (Image.open(files[i]) for i in _sample_frame_indices(len(files)))
            resized = (image.resize((128, 128), Image.Resampling.BILINEAR) for image in images)
            clip = np.stack([np.asarray(image) for image in resized])
        else:
            video = decord.VideoReader(str(path), width=128, height=128, num_threads=1)
            clip = video.get_batch(_sample_frame_indices(len(video))).asnumpy()
        top, left = random.randrange(17), random.randrange(17)
        return clip[:, top : top + 112, left : left + 112]


def measure_epochs(directory: str) -> list[float]:
    """Returns the seconds of two epochs. The first includes starting the workers."""
    timestamps = [time.perf_counter()]
    loader = torch.utils.data.DataLoader(
        _ClipDataset(directory),
        batch_size=8,
        shuffle=True,
        num_workers=_WORKER_COUNT,
        persistent_workers=_WORKER_COUNT > 0,
    )
    for _ in range(2):
        sum(1 for _ in loader)
        timestamps.append(time.perf_counter())
    return np.diff(timestamps).tolist()
