"""The GestureNet variants, and the training phases that produce their weights."""

import dataclasses
import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

import keras_gesture as kg
from applications.gesturenet import motion, tracker
from keras_gesture.applications import gesturenet
from keras_gesture.data.synthetic import VOCABULARY
from keras_gesture.metadata import WeightsOrigin, replace_metadata
from keras_gesture.utils.filesystem import atomic_path

_GROUND_TRUTH_TRACK_COUNT, _PREDICTED_TRACK_COUNT = 200_000, 12_000
_TRACKER_STEPS, _CLASSIFIER_STEPS, _ADAPTATION_STEPS = 20_000, 5000, 1000


@dataclasses.dataclass(frozen=True)
class Recipe:
    modalities: Sequence[str]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def build(self, frames: int | None, bfloat16: bool = False) -> keras.Model:
        keras.config.set_dtype_policy("mixed_bfloat16" if bfloat16 else "float32")
        clip = gesturenet.CLIP.replace(modalities=self.modalities)
        build: Any = gesturenet.fused if len(self.modalities) > 1 else gesturenet.GestureNet
        shape = frames, *clip.shape(self.modalities[0])[1:]
        model = build(classes=VOCABULARY, clip=clip, input_shape=shape, **self.options)
        keras.config.set_dtype_policy("float32")
        return model


RECIPES = {
    "rgb": Recipe(["rgb"]),
    "depth": Recipe(["depth"]),
    "rgbd": Recipe(["rgb", "depth"]),
    # Ablations of the CTFB and the deformable layers. Their weights are not bundled.
    "rgbd-concatenated": Recipe(["rgb", "depth"], {"pathway": "mid", "places": ["pixels"]}),
    "rgb-deformable": Recipe(["rgb"], {"deformable": 3}),
}


def _copy_weights(source: keras.Model, target: keras.Model) -> None:
    """Copies weights between layers of the same name, except for a deformable layer's offsets."""
    source_weights = {layer.name: layer.weights for layer in source.layers}
    for layer in target.layers:
        for value, variable in zip(source_weights.get(layer.name, ()), layer.weights, strict=False):
            variable.assign(value)


@dataclasses.dataclass(frozen=True)
class Run:
    """A resumable training run. Phases whose results are in `run_directory` are not repeated.

    Args:
        run_directory: The run directory.
        names: Keys of `RECIPES`.
        clips: The trackers' batch size.
        scale: A factor on the step and sample counts of every phase.
        bfloat16: Whether the trackers train in mixed precision.
        from_shipped: Whether the trackers are initialized from the bundled weights.
    """

    run_directory: Path
    names: list[str]
    clips: int = 128
    scale: float = 1.0
    seed: int = 0
    bfloat16: bool = False
    from_shipped: bool = False

    def __post_init__(self) -> None:
        path = self.run_directory / "settings.json"
        keys = "names", "clips", "scale", "seed", "from_shipped"
        settings = {key: getattr(self, key) for key in keys}
        if path.exists() and (saved := json.loads(path.read_bytes())) != settings:
            raise ValueError(
                f"{self.run_directory} contains a run with the settings {saved}. Use the same "
                f"settings or another --folder. Received: {settings}"
            )
        with atomic_path(path) as temporary_path:
            temporary_path.write_text(json.dumps(settings))

    def _scale_count(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def _start_phase(self, name: str, steps: int, learning_rate: float) -> dict[str, Any]:
        """Resets the global random seed, and returns the phase's training options."""
        keras.utils.set_random_seed(self.seed)
        return {
            "steps": self._scale_count(steps),
            "learning_rate": learning_rate,
            "checkpoint": self.run_directory / f"{name}.weights.h5",
            "seed": self.seed,
        }

    @functools.cached_property
    def _trackers(self) -> dict[str, keras.Model]:
        """A model for each of `names`, of which only the tracker is trained."""
        options = self._start_phase("trackers", _TRACKER_STEPS, 2e-3)
        training_models = {name: RECIPES[name].build(None, self.bfloat16) for name in self.names}
        for name, model in training_models.items():
            tracker.initialize_output_prior(model)
            if self.from_shipped:
                _copy_weights(kg.applications.load(f"GestureNet.{name.partition('-')[0]}"), model)
        tracker.train_trackers(training_models, batch_size=self.clips, **options)
        models = {name: RECIPES[name].build(gesturenet.CLIP.frames) for name in self.names}
        for name, model in models.items():
            _copy_weights(training_models[name], model)
        return models

    @functools.cached_property
    def _ground_truth(self) -> motion.TrackSet:
        count = self._scale_count(_GROUND_TRUTH_TRACK_COUNT)
        return motion.load_or_generate_tracks(self.run_directory / "true.npz", count, self.seed)

    def train_model(self, name: str, adapt: bool = True) -> keras.Model:
        """Returns a trained model. With `adapt`, its classifier is fine-tuned on its own tracks."""
        model = self._trackers[name]
        options = self._start_phase("reader", _CLASSIFIER_STEPS, 3e-3)
        classifier = motion.build_classifier()
        motion.train_classifier(classifier, self._ground_truth, None, **options)
        if adapt:
            path = self.run_directory / f"{name}-found.npz"
            count = self._scale_count(_PREDICTED_TRACK_COUNT)
            predicted = motion.load_or_generate_tracks(path, count, self.seed + 1, model)
            options = self._start_phase(f"{name}-reader", _ADAPTATION_STEPS, 1e-3)
            motion.train_classifier(classifier, self._ground_truth, predicted, **options)
            motion.equalize_class_priors(classifier, self._ground_truth.labels)
        _copy_weights(classifier, model)
        model.layers[-1].poses = ()
        replace_metadata(model, origins=(WeightsOrigin("pretraining on synthetic hands"),))
        return model
