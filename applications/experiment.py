"""The definition of an experiment, and its training and evaluation."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import keras

import keras_gesture as kg
from keras_gesture.training import Stage, distribute
from keras_gesture.utils.logging import logger
from keras_gesture.utils.validation import check_integer
from keras_gesture.weights.pretrained import Weights, list_tags


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """One evaluation of a trained model.

    Args:
        protocol: As in `kg.evaluate`.
        reported: The accuracy that the authors report, in percent.
        swap: As in `kg.evaluate`.
    """

    protocol: str = "center"
    reported: float | None = None
    swap: Sequence[tuple[str, str]] | None = None

    @property
    def name(self) -> str:
        return f"{self.protocol}-swapped" if self.swap else self.protocol


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A row of a table in one of the papers.

    Args:
        splits: The training split and the test split.
        stages: The training stages. A fusion model has a per-modality stage and a fused stage.
        options: Keyword arguments of the model.
        classes: The subset of classes to use, or None for all.
        pretrained: Whether the authors initialized the model with Kinetics weights.
    """

    dataset: str
    splits: tuple[str, str]
    model: str
    clip: kg.ClipSpec
    augmentation: kg.data.Augmentation
    stages: Sequence[Stage]
    batch_size: int
    evaluations: Sequence[Evaluation]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    classes: Sequence[str] | None = None
    pretrained: bool = True

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def downscale(self, frames: int | None, size: int | None, epochs_factor: float) -> Self:
        """Returns a copy with smaller clips, and with epoch counts scaled by `epochs_factor`."""
        clip = self.clip.replace(size=size or self.clip.size)
        if frames is not None:
            clip = clip.replace(frames=min(frames * clip.runs, clip.frames))
        stages = [stage.scaled(epochs_factor) for stage in self.stages]
        return self.replace(clip=clip, stages=stages)

    def train(
        self,
        catalogs: Sequence[kg.data.Catalog],
        run_directory: Path,
        weights: Mapping[str, Weights],
        *,
        seed: int = 0,
        accumulate: int = 1,
        skip_broken: bool = False,
    ) -> bool:
        """Trains or resumes, and writes `model.keras` to `run_directory`.

        Args:
            catalogs: The training set and the validation set.
            weights: The initial weights for each modality; `"auto"` selects the default.

        Returns:
            Whether this process is the chief worker.
        """
        if self.batch_size % check_integer("accumulate", accumulate):
            raise ValueError(
                f"--accumulate must divide the batch size, {self.batch_size}. "
                f"Received: --accumulate {accumulate}"
            )
        train_catalog, val_catalog = map(self._filter_classes, catalogs)
        batch_size = self.batch_size // accumulate
        load = partial(kg.data.from_directory, batch_size=batch_size, skip_broken=skip_broken)
        train = load(
            train_catalog, clip=self.clip, training=True, augmentation=self.augmentation, seed=seed
        )
        val = load(val_catalog, like=train)
        keras.utils.set_random_seed(seed)
        fit_options: dict[str, Any] = {"folder": run_directory, "accumulate": accumulate}
        sources = {modality: self._resolve_weights(source) for modality, source in weights.items()}
        if len(sources) > 1:
            alone, fused = self.stages
            fit_options |= {"alone": alone, "fused": fused, "weights": sources, **self.options}
            model = kg.training.fit_fusion(train, val, backbone=self.model, **fit_options)
        else:
            build: Any = kg.applications.get(self.model)
            if self.clip.runs > 1:
                build = partial(kg.applications.ClipLSTM, self.model)
            options = {"weights": sources.popitem()[1], **self.options}
            model = build(clip=train.clip, classes=train.class_names, **options)
            kg.training.fit_stages(model, train, val, stages=self.stages, **fit_options)
        with distribute.redirect_unless_chief(model, run_directory / "model.keras") as path:
            kg.weights.save_model(model, path)
        return distribute.is_chief(model)

    def evaluate(
        self, catalog: kg.data.Catalog, run_directory: Path, skip_broken: bool = False
    ) -> None:
        """Runs each of `evaluations`, and writes its JSON report and its confusion matrix."""
        model = kg.applications.load(run_directory / "model.keras")
        catalog = self._filter_classes(catalog)
        for entry in self.evaluations:
            report = kg.evaluate(
                model, catalog, protocol=entry.protocol, swap=entry.swap, skip_broken=skip_broken
            )
            report.plot(run_directory / f"{entry.name}.png")
            report.save(run_directory / f"{entry.name}.json")
            reference = "" if entry.reported is None else f" (the authors report {entry.reported}%)"
            print(f"{run_directory}, {entry.name}: {report.accuracy:.1%}{reference}", flush=True)

    def _resolve_weights(self, weights: Weights) -> Weights:
        if weights != "auto":
            return weights
        if not self.pretrained:
            return None
        tag = next(iter(list_tags(kg.applications.get(self.model).network.name)), None)
        logger.info(f"Using {tag or 'random'} weights. The authors used Kinetics; see --weights.")
        return tag

    def _filter_classes(self, catalog: kg.data.Catalog) -> kg.data.Catalog:
        if self.classes is None:
            return catalog
        samples = [sample for sample in catalog.samples if sample.label in self.classes]
        return catalog.with_samples(samples).with_classes(self.classes)
