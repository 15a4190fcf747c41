"""Generates the model card (README.md) of a Hub repository."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import keras

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.hand_files import LICENSE_NOTICE
from keras_gesture.metadata import (
    class_names_of,
    clip_of,
    format_origins,
    list_preprocessing_layers,
)
from keras_gesture.modalities import is_hands

_TASK = "video-classification"
_CROP_DESCRIPTIONS = {
    "whole": "resized without cropping",
    "center": "center-cropped",
    "hand": "cropped to one square around the tracked hands",
}
_FOOTER = "\n<!-- Written by keras_gesture, which rewrites this card until it is edited: {} -->\n"


def _append_checksum(text: str) -> str:
    return text + _FOOTER.format(hashlib.sha256(text.encode()).hexdigest()[:16])


def is_unedited(card: str) -> bool:
    """Returns whether `card` came from `write_card` and still matches its checksum."""
    card = card.replace("\r\n", "\n")
    return card == _append_checksum(card[: -len(_append_checksum(""))])


def _escape(text: str) -> str:
    """Escapes Markdown and HTML syntax as character references."""
    return re.sub(r"[^\w ,]|_", lambda match: f"&#{ord(match[0])};", text)


def _describe_stream(clip: ClipSpec, name: str) -> str:
    if is_hands(name):
        return (
            f"- `{name}`: hand landmarks of shape {clip.shape(name)}, for frames, hands, joints, "
            "and x, y, z and presence. `kg.predict` tracks them in a video."
        )
    scaling = " scaled from {:g} to {:g}".format(*clip.ranges[name]) if name in clip.ranges else ""
    return f"- `{name}`: raw values of shape {clip.shape(name)}{scaling}"


def _describe_input(clip: ClipSpec) -> list[str]:
    sampling = "evenly spaced" if clip.sampling == "even" else "consecutive"
    summary = f"{clip.frames} {sampling} frames, {_CROP_DESCRIPTIONS[clip.crop]}."
    if all(map(is_hands, clip.modalities)):
        summary = f"Hand landmarks in {clip.shape(clip.modalities[0])[0]} {sampling} frames."
    streams = [_describe_stream(clip, name) for name in clip.modalities]
    return [f"{summary} The model normalizes them.", "", *streams]


def write_card(
    model: keras.Model, repo: str, license: str | None, report: Any, dataset: str, notes: str
) -> str:
    """Returns the Markdown of a model card. The arguments are those of `push_to_hub`."""
    from huggingface_hub import EvalResult, ModelCardData

    clip, names = clip_of(model), class_names_of(model)
    streams = [layer.metadata.anonymize().origins for layer in list_preprocessing_layers(model)]
    origin = "; and from ".join(dict.fromkeys(map(format_origins, filter(None, streams))))
    scores, results = ["No evaluation was provided."], None
    if report is not None:
        report = report if isinstance(report, Mapping) else report.to_dict()
        method = f"`kg.evaluate(model, videos, protocol={report['protocol']!r})`"
        method = "cross-validation" if report["protocol"] == "cross-validation" else method
        scores = [
            f"Top-1 accuracy {report['accuracy']:.1%} and top-5 {report['top5']:.1%}, on the "
            f"{report['samples']} videos of {_escape(dataset)}, by {method}.",
            *filter(None, [report.get("scope")]),
        ]
        slug = re.sub(r"[^a-z0-9]+", "-", dataset.lower()).strip("-") or "unnamed"
        results = [EvalResult(_TASK, slug, dataset, "accuracy", report["accuracy"])]
    metadata = ModelCardData(
        library_name="keras",
        pipeline_tag=_TASK,
        tags=["keras-gesture", "gesture-recognition"],
        license=license or "unknown",
        base_model=next((x.repo_id for origins in streams for x in origins if x.repo_id), None),
        model_name=repo.partition("/")[2] if results else None,
        eval_results=results,
    )
    pixels = [name for name in clip.modalities if not is_hands(name)]
    video = f"gesture.{pixels[0]}.mp4" if len(pixels) > 1 else "gesture.mp4"
    sections = {
        "Labels": [f"{n}. {_escape(name)}" for n, name in enumerate(names or ())] or ["Unnamed."],
        "Input": _describe_input(clip),
        "Usage": [
            "```python\nimport keras_gesture as kg\n",
            f'model = kg.applications.load("hf://{repo}")',
            f'kg.predict(model, "{video}")\n```',
        ],
        "Scores": scores,
        "Origin": [
            f"Started from {_escape(origin)}." if origin else "No initial weights are recorded.",
            "The model file does not record what data it was trained on after that.",
        ],
        "License": [
            f"{_escape(license or 'Not stated')}. The terms of the initial weights and of the "
            "training data apply too.",
            *(["", f"The model relies on hand tracking. {LICENSE_NOTICE}"] * clip.uses_hands),
        ],
    }
    lines = ["---", metadata.to_yaml(), "---", "", f"# {_escape(repo)}", ""]
    lines += [f"A {_escape(model.name)} gesture recognizer of {model.count_params():,} parameters."]
    lines += ["", notes.strip()] if notes else []
    for title, body in sections.items():
        lines += ["", f"## {title}", "", *body]
    return _append_checksum("\n".join(lines) + "\n")
