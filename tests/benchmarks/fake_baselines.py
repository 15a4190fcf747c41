"""Small replacements for tvdcn and decord, which the test environment does not have."""

import types

import cv2
import numpy as np
import torch

import keras_gesture as kg


def deform_conv3d(x, kernel, offsets, mask, bias, stride, padding, dilation, groups):
    """`tvdcn.ops.deform_conv3d` for a 3x3x3 kernel, with no dilation and a mask of ones."""
    output_size, taps = offsets.shape[2:], list(np.ndindex(3, 3, 3))
    origins = np.moveaxis(np.indices(output_size), 0, -1)[..., None, :] * stride - padding
    points = torch.tensor(origins + taps) + offsets.movedim(1, -1).unflatten(-1, (27, 3))
    grid = ((2 * points + 1) / torch.tensor(x.shape[2:]) - 1).flip(-1).flatten(1, 2)
    samples = torch.nn.functional.grid_sample(x, grid, align_corners=False)
    samples = samples.unflatten(2, output_size[:2]).movedim(-1, 2).flatten(1, 2)
    return torch.conv3d(samples, kernel.flatten(1)[..., None, None, None], bias, groups=groups)


class VideoReader:
    """`decord.VideoReader`."""

    def __init__(self, path, width, height, num_threads):
        self._frames, self._size = kg.data.read_video(path), (width, height)

    def __len__(self):
        return len(self._frames)

    def get_batch(self, indices):
        frames = np.stack([cv2.resize(frame, self._size) for frame in self._frames[indices]])
        return types.SimpleNamespace(asnumpy=lambda: frames)
