"""Trains HandNet on the vocabulary and on the attributes of invented gestures."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_gesture as kg
from applications.gesturenet import loop
from keras_gesture.applications.handnet import EMBEDDING_SIZE
from keras_gesture.applications.registry import get_endpoint
from keras_gesture.data.synthetic.landmarks import POSE_LABELS, VOCABULARY, generate_batch
from keras_gesture.data.synthetic.landmarks.attributes import CHANGES, NO_LABEL, ORIENTATIONS
from keras_gesture.data.synthetic.landmarks.motions import MOTIONS
from keras_gesture.data.synthetic.landmarks.poses import EXTENDED_COUNTS, POSES
from keras_gesture.metadata import WeightsOrigin, list_preprocessing_layers, replace_metadata

BATCH_SIZE = 128
_LEARNING_RATE, _INVENTED_FRACTION, _LABEL_SMOOTHING = 4e-3, 0.55, 0.03
# Name: (class count, loss weight). Only the head of `label` is kept.
_HEADS = {
    "label": (len(VOCABULARY), 1.5),
    "pose": (len(POSES), 1.0),
    "final_pose": (len(POSES), 0.3),
    "change": (len(CHANGES), 0.5),
    "orientation": (len(ORIENTATIONS), 0.3),
    "direction": (6, 0.3),
    "motion": (len(MOTIONS), 1.0),
    "hand_count": (2, 0.5),
    "finger_count": (11, 0.5),
}


class DenseMuon(loop.Muon):
    """Muon for the kernels before the pooling. For the others it would double a step's time."""

    def is_orthogonalized(self, variable: Any) -> bool:
        return len(variable.shape) == 2 and EMBEDDING_SIZE not in tuple(variable.shape)


def create_examples(count: int, seed: list[int]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns clips, and each head's target distributions, which are zero where none applies."""
    clips, attributes, directions, _ = generate_batch(
        count, seed, invented_fraction=_INVENTED_FRACTION
    )
    is_two_handed, axis = attributes.is_two_handed, np.abs(directions).argmax(axis=1)
    second_count = is_two_handed * EXTENDED_COUNTS[attributes.second_pose]
    indices = vars(attributes) | {
        "direction": 2 * axis + (directions[np.arange(count), axis] > 0),
        "hand_count": is_two_handed.astype(int),
        "finger_count": EXTENDED_COUNTS[attributes.pose] + second_count,
    }
    targets = {name: np.eye(n, dtype="float32")[indices[name]] for name, (n, _) in _HEADS.items()}
    second_pose = np.eye(len(POSES), dtype="float32")[attributes.second_pose]
    targets["pose"] = (targets["pose"] + second_pose) / 2
    targets["label"] += _LABEL_SMOOTHING * (1 / len(VOCABULARY) - targets["label"])
    has_hands = clips.any(axis=(1, 2, 3, 4))
    masks = {
        "label": attributes.label != NO_LABEL,
        "final_pose": has_hands & ~is_two_handed,
        "direction": has_hands & ~is_two_handed,
    }
    return clips, {name: x * masks.get(name, has_hands)[:, None] for name, x in targets.items()}


def _iterate_batches(seed: int, initial_step: int) -> Iterator[tuple[Any, ...]]:
    for step in itertools.count(initial_step):
        yield create_examples(BATCH_SIZE, [seed, step])


def pretrain(steps: int, checkpoint: Path, seed: int = 0) -> keras.Model:
    """Returns a HandNet for `VOCABULARY`. Training resumes from `checkpoint` if it exists."""
    keras.utils.set_random_seed(seed)
    model = kg.applications.HandNet(classes=VOCABULARY)
    list_preprocessing_layers(model)[0].saves_hand_networks = False
    embedding = get_endpoint(model, "embedding").output
    outputs = {
        name: keras.layers.Dense(count, name=f"{name}_logits")(embedding)
        for name, (count, _) in _HEADS.items()
        if name != "label"
    } | {"label": model.get_layer("logits").output}

    def create_loss(weight: float) -> Any:
        return lambda y, logits: -weight * keras.ops.sum(y * keras.ops.log_softmax(logits), -1)

    loop.train(
        keras.Model(model.input, outputs),
        {name: create_loss(weight) for name, (_, weight) in _HEADS.items()},
        partial(_iterate_batches, seed),
        steps=steps,
        learning_rate=_LEARNING_RATE,
        checkpoint=checkpoint,
        optimizer_class=DenseMuon,
    )
    model.layers[-1].poses = POSE_LABELS
    replace_metadata(model, origins=(WeightsOrigin("pretraining on synthetic hands"),))
    return model
