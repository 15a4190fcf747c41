"""Procedural backgrounds: textured patches with a depth map."""

import functools

import cv2
import numpy as np
from numpy.random import Generator

SIZE = 160  # The height and width of a background, in pixels.
_TEXTURE_COUNT = 768


def sample_colors(rng: Generator, count: int = 1) -> np.ndarray:
    """Returns `(count, 3)` RGB colors from 0 to 255, mostly of low saturation."""
    gray = 255 * rng.beta(1.1, 1.2, (count, 1))
    chroma = rng.normal(0.1, 0.25, (count, 1)) * [1, 0, -1] + rng.normal(0, 0.3, (count, 3))
    return (gray * (1 + chroma * rng.random((count, 1)))).clip(0, 255)


def sample_fractal_noise(rng: Generator, persistence: float, octaves: int = 6) -> np.ndarray:
    """Returns `(SIZE, SIZE)` fractal noise with a standard deviation of about 1."""
    total = np.zeros((2, 2), "float32")
    for octave in range(octaves):
        size = min(4 << octave, SIZE)
        detail = rng.standard_normal((size, size), "float32") * np.float32(persistence**octave)
        total = cv2.resize(total, (size, size), interpolation=cv2.INTER_CUBIC) + detail
    return cv2.resize(total / total.std(), (SIZE, SIZE))


def _draw_clutter(rng: Generator) -> np.ndarray:
    """Draws overlapping shapes whose sizes follow a power law."""
    count = int(np.exp(rng.uniform(np.log(8), np.log(900))))
    palette = sample_colors(rng, int(rng.integers(2, 12)))
    colors = palette[rng.integers(len(palette), size=count)] * rng.uniform(0.7, 1.2, (count, 1))
    sizes = SIZE * rng.uniform(0.3, 1) / np.arange(1, count + 1) ** 0.55
    kinds = rng.choice(4, count, p=rng.dirichlet([0.7] * 4))
    image = np.full((SIZE, SIZE, 3), palette[0], "uint8")
    for kind, size, color in zip(kinds, sizes, colors.tolist(), strict=True):
        start = rng.integers(0, SIZE, 2)
        end = start + rng.normal(0, size, 2).astype(int)
        if kind == 0:
            cv2.rectangle(image, start.tolist(), end.tolist(), color, int(rng.choice([-1, -1, 2])))
        elif kind == 1:
            axes = (size * rng.uniform(0.2, 0.7, 2) + 1).astype(int).tolist()
            cv2.ellipse(image, start.tolist(), axes, rng.uniform(0, 180), 0, 360, color, -1)
        elif kind == 2:
            thickness = int(size * rng.random() / 4) + 1
            cv2.line(image, start.tolist(), (2 * end - start).tolist(), color, thickness)
        else:
            cv2.fillPoly(image, [(start + rng.normal(0, size, (4, 2))).astype("int32")], color)
    return image


@functools.lru_cache(_TEXTURE_COUNT)
def _generate_texture(index: int) -> np.ndarray:
    """Returns the texture that `index` seeds.

    Tiles imitate windows and carpets; stripes imitate curtains, blinds and wood.
    """
    rng = np.random.default_rng([index, 9])
    kind = rng.choice(["clutter", "tiles", "stripes", "noise"], p=[0.5, 0.15, 0.2, 0.15])
    first_color, second_color = sample_colors(rng, 2)
    if kind in ("clutter", "tiles"):
        image = _draw_clutter(rng)
        if kind == "tiles":
            tile = cv2.resize(image, rng.integers(6, 40, 2).tolist(), interpolation=cv2.INTER_AREA)
            image = np.tile(tile, (SIZE // 6 + 1, SIZE // 6 + 1, 1))[:SIZE, :SIZE]
    else:
        noise = sample_fractal_noise(rng, rng.uniform(0.5, 1.3))
        if kind == "stripes":
            noise = noise[rng.integers(SIZE)] + 0.3 * rng.random() * noise
        blend = 0.5 + 0.5 * np.tanh(noise * rng.uniform(0.3, 3))
        image = first_color + (second_color - first_color) * blend[..., None]
    shading = 1 + rng.uniform(0, 0.25) * sample_fractal_noise(rng, rng.uniform(0.4, 1.2))
    return (image * shading[..., None]).clip(0, 255).astype("uint8")


def _sample_patch(rng: Generator) -> np.ndarray:
    """Returns a texture with a random rotation, scale, contrast and tint."""
    angle = 90 * rng.integers(4) + rng.normal(0, rng.choice([3, 30]))
    warp = cv2.getRotationMatrix2D(rng.uniform(0, SIZE, 2).tolist(), angle, rng.uniform(0.6, 2))
    texture = _generate_texture(int(rng.integers(_TEXTURE_COUNT)))
    patch = cv2.warpAffine(texture, warp, (SIZE, SIZE), borderMode=cv2.BORDER_REFLECT)
    contrast = rng.uniform(0.6, 1.3) if rng.random() < 0.75 else rng.uniform(0, 0.3)
    tint = np.diag(contrast * rng.uniform(0.85, 1.15, 3))
    tint = tint[:, rng.permutation(3)] if rng.random() < 0.2 else tint
    return cv2.transform(patch, np.column_stack([tint, (1 - contrast) * sample_colors(rng)[0]]))


def sample_background(rng: Generator, min_depth: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns an RGB image and its depth map in meters, both `SIZE` pixels square.

    The background is a slanted plane with up to three quadrilaterals (a wall, a door, a table) in
    front of it, all farther than `min_depth`.
    """
    image, max_depth = _sample_patch(rng), min_depth + 0.1 + rng.exponential(1.2)
    ramp = np.linspace(-1, 1, SIZE, dtype="float32") * np.float32(0.4 * (max_depth - min_depth))
    depth = np.float32(max_depth) + ramp[:, None] * rng.uniform(-1, 1) + ramp * rng.uniform(-1, 1)
    for _ in range(rng.integers(4)):
        center, half_size = rng.uniform(0, SIZE, 2), SIZE * rng.uniform(0.08, 0.6, 2)
        corners = center + half_size * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
        corners = (corners + rng.normal(0, 5, (4, 2))).astype("int32")
        mask = cv2.fillConvexPoly(np.zeros((SIZE, SIZE), "uint8"), corners, 1)
        cv2.copyTo(_sample_patch(rng), mask, image)
        cv2.fillConvexPoly(depth, corners, rng.uniform(min_depth, max_depth))
    return image, depth
