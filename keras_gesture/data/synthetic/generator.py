"""Generates synthetic clips, datasets and continuous recordings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.synthetic.gestures import VOCABULARY
from keras_gesture.data.synthetic.layout import VIEWS, SceneLayout
from keras_gesture.data.synthetic.scene import MODALITIES, Footage, SceneRenderer, SceneSpec
from keras_gesture.data.synthetic.trajectory import sample_sequence
from keras_gesture.data.video import write_video
from keras_gesture.utils.types import StrPath
from keras_gesture.utils.validation import check_choice, check_integer

Size = int | tuple[int, int]
Seed = int | Sequence[int]
TimedFrames = Iterator[tuple[float, dict[str, np.ndarray]]]
_MAX_SIZE, _MAX_PIXELS = 2048, 2**30
_FRAMES_PER_CHUNK = 32


def _validate_arguments(
    names: Iterable[str | int], size: Size, modalities: Sequence[str], view: str | None, fps: float
) -> ClipSpec:
    """Raises on an invalid argument, and returns the normalized `size` and `modalities`."""
    spec = ClipSpec(size=size, modalities=modalities, fps=fps)
    for name in names:
        if isinstance(name, str):
            check_choice("gesture", name, VOCABULARY)
        else:
            check_integer("gesture", name, minimum=0)
    for modality in spec.modalities:
        check_choice("modalities", modality, MODALITIES)
    check_choice("view", view, (None, *VIEWS))
    if not 16 <= min(spec.size) <= max(spec.size) <= _MAX_SIZE:
        raise ValueError(f"`size` must be from 16 to {_MAX_SIZE}. Received: size={size}")
    return spec


def clip(
    gesture: str | int,
    *,
    seed: Seed = 0,
    size: Size = (96, 128),
    fps: float = 15,
    frames: int | None = None,
    modalities: Sequence[str] = ("rgb",),
    view: str | None = None,
) -> Footage:
    """Renders one synthetic clip of a gesture.

    Args:
        gesture: A name from `VOCABULARY`, or a non-negative integer. Each integer identifies a
            distinct, procedurally generated gesture.
        seed: An integer or a sequence of integers. It determines the subject, the background, the
            camera and the execution of the gesture.
        size: The frame size in pixels, as one integer or `(height, width)`, from 16 to 2048.
        fps: Frames per second. The gesture's duration is random.
        frames: If set, the number of frames to space evenly over the gesture, overriding `fps`.
        modalities: Any of `"rgb"`, `"depth"` and `"mask"`.
        view: `"wearer"` (egocentric) or `"facing"` (the subject faces the camera). Random if None.

    Returns:
        The frames of each modality, with joint positions and timestamps.

    Raises:
        ValueError: If an argument is out of range, or the clip has more than 2**30 pixels.

    Example:

    >>> footage = kg.data.synthetic.clip("wave", frames=8, modalities=("rgb", "depth"))
    >>> footage.streams["depth"].shape, footage.joints.shape
    ((8, 96, 128, 1), (8, 2, 23, 3))
    """
    spec = _validate_arguments([gesture], size, modalities, view, fps)
    rng, (height, width) = np.random.default_rng(seed), spec.size
    scene = SceneSpec.from_gesture(gesture, rng, view, width / height)
    frames = max(round(scene.trajectory.times[-1] * fps), 2) if frames is None else frames
    if (frames := check_integer("frames", frames)) * height * width > _MAX_PIXELS:
        raise ValueError(
            "A clip must have at most 2**30 pixels; use a `Recording` for longer videos. "
            f"Received: frames={frames}, size={size}"
        )
    return scene.render(rng, scene.sample_times(frames), spec.size, spec.modalities)


def write_set(
    folder: StrPath,
    gestures: Sequence[str | int] | Mapping[str, str | int] = VOCABULARY,
    clips: int = 10,
    *,
    seed: int = 0,
    size: Size = (96, 128),
    fps: float = 15,
    modalities: Sequence[str] = ("rgb",),
    view: str | None = None,
) -> None:
    """Writes a synthetic dataset, with one directory of videos per class.

    Args:
        folder: The output directory.
        gestures: The gestures to render, or a mapping from class name to gesture.
        clips: The number of videos per class.
        seed: The random seed of the whole dataset.
        size: As in `clip`.
        fps: As in `clip`.
        modalities: As in `clip`. Each modality is written to its own file.
        view: As in `clip`.

    Raises:
        FileExistsError: If a class directory already exists. Nothing is written in that case.

    Example:

    >>> kg.data.synthetic.write_set("synthetic", ["wave", "push"], clips=2)
    >>> kg.data.read_catalog("synthetic")
    <Catalog of 4 samples in 2 classes>
    """
    classes = gestures if isinstance(gestures, Mapping) else {str(name): name for name in gestures}
    names = _validate_arguments(classes.values(), size, modalities, view, fps).modalities
    check_integer("clips", clips)
    if existing := [path for label in classes if (path := Path(folder, label)).exists()]:
        raise FileExistsError(f"{existing[0]} exists already. Choose another `folder`.")
    for class_index, (label, gesture) in enumerate(classes.items()):
        for number in range(1, clips + 1):
            clip_seed = seed, class_index, number
            footage = clip(gesture, seed=clip_seed, size=size, fps=fps, modalities=names, view=view)
            for modality, frames in footage.streams.items():
                tag = "" if names == ("rgb",) else f".{modality}"
                suffix = ".mkv" if modality == "depth" else ".mp4"
                write_video(Path(folder, label, f"{number:02}{tag}{suffix}"), frames, fps)


def draw_strokes(folder: StrPath, clips: int = 10, seed: int = 0) -> None:
    """Writes a minimal dataset of 96x96 swipes in the classes left, right, up and down.

    Args:
        folder: The output directory.
        clips: The number of videos per class.
        seed: The random seed.

    Raises:
        FileExistsError: If a class directory already exists.

    Example:

    >>> kg.data.draw_strokes("swipes", clips=1)
    >>> kg.data.read_video("swipes/left/01.mp4").shape[1:]
    (96, 96, 3)
    """
    swipes = {direction: f"swipe_{direction}" for direction in ("left", "right", "up", "down")}
    write_set(folder, swipes, clips, seed=seed, size=96, view="wearer")


class Recording:
    """A continuous synthetic video in which the hand returns to rest between gestures.

    Iteration yields `(time, frames)`, where `time` is in seconds and `frames` maps each modality to
    one frame. Frames are rendered in chunks, so a video of any length fits in memory.

    Args:
        gestures: The gestures, in order, all made with the dominant hand. If empty, the hands stay
            at rest.
        seconds: The minimum duration.
        busy: Whether a person or an object moves behind the subject.
        seed: As in `clip`.
        size: As in `clip`.
        fps: Frames per second.
        modalities: As in `clip`.
        view: As in `clip`.

    Attributes:
        segments: `(label, start, end)` in seconds for each gesture other than `"background"`.

    Example:

    >>> recording = kg.data.synthetic.Recording(["wave", "push"])
    >>> [label for label, start, end in recording.segments]
    ['wave', 'push']
    """

    def __init__(
        self,
        gestures: Sequence[str | int] = (),
        *,
        seconds: float = 0,
        busy: bool = False,
        seed: Seed = 0,
        size: Size = (96, 128),
        fps: float = 15,
        modalities: Sequence[str] = ("rgb",),
        view: str | None = None,
    ) -> None:
        self._spec = _validate_arguments(gestures, size, modalities, view, fps)
        rng, (height, width) = np.random.default_rng(seed), self._spec.size
        layout = SceneLayout(rng, view or VIEWS[rng.integers(2)], width / height)
        trajectory, self.segments = sample_sequence(gestures, rng)
        self._times = np.arange(0, max(seconds, trajectory.times[-1] + 1), 1 / fps)
        self._scene, self._seed = SceneSpec(layout, trajectory, busy), rng.integers(2**63)

    def __iter__(self) -> TimedFrames:
        return self.between(0)

    def between(self, start: float, end: float = np.inf) -> TimedFrames:
        """Yields `(time, frames)` for `start <= time < end`, in seconds.

        The frames differ from those of a full iteration only in their sensor noise.
        """
        times = self._times[(self._times >= start) & (self._times < end)]
        renderer = SceneRenderer(self._scene, np.random.default_rng(self._seed), self._spec.size)
        for offset in range(0, len(times), _FRAMES_PER_CHUNK):
            chunk = renderer.render(times[offset:][:_FRAMES_PER_CHUNK], self._spec.modalities)
            for index, time in enumerate(chunk.times.tolist()):
                yield time, {name: frames[index] for name, frames in chunk.streams.items()}
