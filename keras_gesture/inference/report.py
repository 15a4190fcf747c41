"""Evaluation results and the metrics derived from them."""

import dataclasses
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_gesture.data.catalog import Sample
from keras_gesture.data.splits import describe_held_out
from keras_gesture.inference import report_formats
from keras_gesture.inference.problems import Row, locate_sample
from keras_gesture.utils.filesystem import atomic_path, check_outside_inputs
from keras_gesture.utils.types import StrPath


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The predictions and ground truth of an evaluation, with derived metrics.

    Printing a report shows the accuracy by class and by person, and the first suspects and
    problems. A notebook displays it as tables.

    Attributes:
        class_names: The class names, in the order of the columns of `scores`.
        scores: Class probabilities, with shape `(samples, classes)`.
        labels: The true class indices, with shape `(samples,)`.
        protocol: The evaluation protocol (see `kg.evaluate`), or `"cross-validation"`.
        held_out: Sample counts by the largest unit that is absent from the training set:
            `"person"`, `"recording"`, `"segment"` or `"nothing"`. `None` if the training set is
            unknown.
        abstention_count: The number of samples in which the model recognized no gesture. Each is
            still scored by its top label.
        input_paths: The evaluated files, which the methods that write refuse to overwrite.
        note: A condition of training that lowered the accuracy, with its remedy; usually empty.
        samples: The `Sample` of each row of `scores`. Empty if the clips have no known source.
        problems: A dict with `path`, `kind` and `message` for each defect found in a video. `kind`
            is `"duplicate"`, `"no_hand"` or `"cut_off"`. Only `finetune` finds the last two.
        cross_validation: For a validation report of `finetune`, the report on the training set.
        stream: If `finetune` trained a live detector, its `levenshtein_accuracy` and
            `false_events_per_hour` on streams that are spliced from held-out videos.

    Example:

    >>> scores = np.array([[0.9, 0.1], [0.6, 0.4]])
    >>> report = kg.training.Report(["wave", "push"], scores, labels=np.array([0, 1]))
    >>> report.accuracy, report.confusion.tolist()
    (0.5, [[1, 0], [1, 0]])
    """

    class_names: Sequence[str]
    scores: np.ndarray
    labels: np.ndarray
    protocol: str = "center"
    held_out: Counter[str] | None = None
    abstention_count: int = 0
    input_paths: Sequence[StrPath] = ()
    note: str = ""
    samples: Sequence[Sample] = ()
    problems: Sequence[Row] = ()
    cross_validation: "Report | None" = None
    stream: Mapping[str, float] = dataclasses.field(default_factory=dict)

    @property
    def scope(self) -> str:
        """A statement of what was held out from training, and so of what the accuracy estimates."""
        if self.held_out is None:
            return "This accuracy applies to new people only if these people were not in training."
        return describe_held_out(self.held_out)

    def top(self, k: int) -> float:
        """Returns the top-`k` accuracy."""
        top_indices = np.argsort(-self.scores, axis=1, kind="stable")[:, :k]
        return float((top_indices == self.labels[:, None]).any(axis=1).mean())

    @property
    def accuracy(self) -> float:
        """The top-1 accuracy."""
        return self.top(1)

    @property
    def confusion(self) -> np.ndarray:
        """The confusion matrix of counts: rows are true classes, columns are predicted classes."""
        counts = np.zeros((len(self.class_names),) * 2, int)
        np.add.at(counts, (self.labels, self.scores.argmax(axis=1)), 1)
        return counts

    @property
    def per_class(self) -> dict[str, dict[str, Any]]:
        """Each class's `samples`, `precision`, `recall`, `f1`, and `accuracy`, which is `recall`.

        A value is `None` where it is undefined.
        """
        counts = self.confusion
        columns = self.class_names, counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
        return {
            name: {
                "samples": int(support),
                "accuracy": float(correct / support) if support else None,
                "precision": float(correct / predicted) if predicted else None,
                "recall": float(correct / support) if support else None,
                "f1": float(2 * correct / (support + predicted)) if support + predicted else None,
            }
            for name, correct, support, predicted in zip(*columns, strict=True)
        }

    @property
    def per_person(self) -> dict[str, dict[str, Any]]:
        """The `samples` and `accuracy` of each identified person."""
        results = defaultdict(list)
        for row in self.rows:
            if row["person"] is not None:
                results[row["person"]].append(row["prediction"] == row["label"])
        return {
            person: {"samples": len(is_correct), "accuracy": sum(is_correct) / len(is_correct)}
            for person, is_correct in sorted(results.items())
        }

    @property
    def rows(self) -> list[Row]:
        """A dict for each of `samples`: `path`, `person`, `label`, `prediction` and its `score`.

        A segment of a longer recording also has `start` and `end`, in seconds.
        """
        return [self._create_row(index) for index in range(len(self.samples))]

    @property
    def errors(self) -> list[Row]:
        """The `rows` whose prediction is wrong, by descending score."""
        return [self._create_row(index) for index in self._rank_errors()]

    @property
    def suspects(self) -> list[Row]:
        """The videos that may be mislabeled, most likely first.

        Each has `path`, `label`, `predicted` and its `score`. After `finetune` they are training
        videos that a classifier fitted without them misclassifies, also if `val` was given.
        """
        if self.cross_validation:
            return self.cross_validation.suspects
        return [
            {key.replace("prediction", "predicted"): row[key] for key in row if key != "person"}
            for row in self.errors
        ]

    def _create_row(self, index: int) -> Row:
        sample, scores = self.samples[index], self.scores[index]
        return locate_sample(sample) | {
            "person": sample.person,
            "label": self.class_names[self.labels[index]],
            "prediction": self.class_names[scores.argmax()],
            "score": float(scores.max()),
        }

    def _rank_errors(self) -> list[int]:
        order = np.argsort(-self.scores.max(axis=1), kind="stable")
        is_wrong = self.scores.argmax(axis=1) != self.labels
        return order[is_wrong[order]].tolist() if self.samples else []

    def list_suggestions(self) -> list[str]:
        """Returns a recording suggestion for each of the three most confused pairs of classes."""
        counts, names = self.confusion, self.class_names
        errors, support = np.triu(counts + counts.T, 1), counts.sum(axis=1)
        pairs = sorted(np.argwhere(errors).tolist(), key=lambda pair: -errors[*pair])
        return [
            f"Record more of {names[a]} and {names[b]}: {errors[a, b]} of their "
            f"{support[a] + support[b]} videos were misclassified as the other class."
            for a, b in pairs[:3]
        ]

    def to_dict(self) -> dict[str, Any]:
        """Returns the metrics and the per-video results as a JSON-serializable dict."""
        return {
            "accuracy": self.accuracy,
            "top5": self.top(5),
            "samples": len(self.labels),
            "protocol": self.protocol,
            "held_out": self.held_out and dict(self.held_out),
            "scope": self.scope,
            "abstentions": self.abstention_count,
            "class_names": list(self.class_names),
            "per_class": self.per_class,
            "confusion_matrix": self.confusion.tolist(),
            "per_person": self.per_person,
            "rows": self.rows,
            "suspects": self.suspects,
            "problems": list(self.problems),
            "stream": dict(self.stream) or None,
        } | ({"note": self.note} if self.note else {})

    def save(self, path: StrPath) -> None:
        """Writes `to_dict()` to `path` as JSON."""
        check_outside_inputs(path, self.input_paths)
        with atomic_path(path) as temporary_path:
            temporary_path.write_text(json.dumps(self.to_dict()))

    def save_csv(self, path: StrPath) -> None:
        """Writes `rows` to `path`. Text that a spreadsheet would evaluate gets a leading `'`."""
        check_outside_inputs(path, self.input_paths)
        with atomic_path(path) as temporary_path:
            report_formats.write_csv(self.rows, temporary_path)

    def save_sheet(self, path: StrPath) -> None:
        """Saves an image with frames of the first 30 `errors` to `path`, such as a `.png` file."""
        from keras_gesture.inference.plots import plot_errors

        check_outside_inputs(path, self.input_paths)
        if not self.samples:
            raise ValueError(f"Cannot draw {path}: the report has no `samples`.")
        errors = [(self.samples[index], self._create_row(index)) for index in self._rank_errors()]
        plot_errors(errors, len(self.samples), path)

    def plot(self, path: StrPath) -> None:
        """Saves a plot of the confusion matrix to `path`, a `.png`, `.svg` or `.pdf` file."""
        from keras_gesture.inference.plots import plot_confusion

        check_outside_inputs(path, self.input_paths)
        plot_confusion(self.confusion, self.class_names, path)

    def __repr__(self) -> str:
        return report_formats.format_text(self)

    def _repr_html_(self) -> str:
        return report_formats.format_html(self)
