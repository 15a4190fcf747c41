"""Grad-CAM, Grad-CAM++ and saliency maps, computed with tf-keras-vis."""

import dataclasses
import pkgutil
import warnings
from collections import Counter
from typing import Any

import keras
import numpy as np

from keras_gesture import layers
from keras_gesture.applications.registry import get_endpoint
from keras_gesture.data.recording import Clip
from keras_gesture.explain import coordinates
from keras_gesture.explain.explanation import Explanation, classify_video
from keras_gesture.explain.occlusion import add_finger_attribution
from keras_gesture.graph.transforms import flatten_model
from keras_gesture.inference.predict import VideoInput, get_labels, stack_clips
from keras_gesture.modalities import is_hands

_RAW_CAM = {"seek_penultimate_conv_layer": False, "expand_cam": False, "normalize_cam": False}


def _get_target(model: keras.Model, label: str) -> tuple[Any, int]:
    """Returns the logits and the index of `label`. Unlike scores, logits do not saturate."""
    if keras.backend.backend() != "tensorflow":
        raise ValueError("Grad-CAM and saliency require the TensorFlow backend.")
    last_layer = model.layers[-1]
    logits = last_layer.input if isinstance(last_layer, layers.Labels) else model.output
    return logits, get_labels(model).index(label)


def _get_pixel_streams(result: Explanation) -> Clip:
    return {name: frames for name, frames in result.clip.items() if not is_hands(name)}


def _compute_elementwise_cam(model: keras.Model, result: Explanation, layer: Any) -> Explanation:
    """Weights each cell by its own gradient, since a pooled gradient carries no position.

    The grid is uniform, because training aligns each cell with its own region of the frame.
    """
    logits, index = _get_target(model, result.label)
    import tensorflow as tf

    extractor = keras.Model(model.input, (layer.output, logits))
    batch = stack_clips(model, [result.clip])
    inputs = keras.tree.map_structure(lambda x: tf.cast(x, "float32"), batch)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        features, outputs = extractor(inputs)
        logit = outputs[0, index]
    cam = np.abs(np.asarray(features * tape.gradient(logit, features), "float32")[0]).sum(axis=-1)
    pixels = _get_pixel_streams(result)
    stride = np.divide(next(iter(pixels.values())).shape[:3], cam.shape)
    grid = coordinates.FeatureGrid(stride, (stride - 1) / 2)
    heat = {m: grid.upsample(np.sqrt(cam), frames.shape) for m, frames in pixels.items()}
    return dataclasses.replace(result, method="Element-wise Grad-CAM", heat={**result.heat, **heat})


def _run_visualizer(name: str, model: keras.Model, result: Explanation, **options: Any) -> Any:
    """Runs the tf-keras-vis class `name`, given as `module:Class`, on the label's logit."""
    logits, index = _get_target(model, result.label)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            visualizer = pkgutil.resolve_name(f"tf_keras_vis.{name}")
    except ModuleNotFoundError as error:
        message = "Grad-CAM and saliency require the `explain` extra: pip install tf-keras-vis"
        raise ImportError(message) from error
    is_dict = isinstance(model.input, dict)
    inputs = [model.input[m] for m in result.clip] if is_dict else model.inputs
    clips = [frames[None].astype("float32") for frames in result.clip.values()]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The structure of `inputs`")  # A list of one is valid.
        return visualizer(keras.Model(inputs, logits))(lambda y: y[:, index], clips, **options)


def _select_default_layer(model: keras.Model, candidates: list[keras.Layer]) -> keras.Layer:
    """Returns the last candidate, or if that has a singleton axis, the last block input without."""
    if not coordinates.has_singleton_axis(candidates[-1].output):
        return candidates[-1]
    consumers = Counter(id(tensor) for x in model.layers for tensor in keras.tree.flatten(x.input))
    block_inputs = (x for x in reversed(candidates) if consumers[id(x.output)] > 1)
    usable = (x for x in block_inputs if not coordinates.has_singleton_axis(x.output))
    return next(usable, candidates[-1])


def gradcam(
    model: keras.Model,
    video: VideoInput,
    *,
    label: str | None = None,
    layer: str | None = None,
    plus_plus: bool = False,
) -> Explanation:
    """Computes Grad-CAM heatmaps, which localize the evidence for a class in space and time.

    Hand landmarks have no feature map. For them, the clip is scored again with each finger
    straightened and folded, and with each eighth of its frames alone.

    Args:
        model: A keras_gesture model with a classifier, on the TensorFlow backend.
        video: A video file, a directory of images, an array of frames, or a dict of them by
            modality, as for `kg.predict`.
        label: The class to explain. Defaults to the predicted class.
        layer: The name of the layer whose feature map is weighted. Defaults to the last one with
            more than one cell along each axis. An earlier layer, such as a ResNet's
            `"conv4_2_relu"`, has a higher resolution. GestureNet defaults to its hand features,
            weighted element-wise.
        plus_plus: Whether to use Grad-CAM++, which better covers multiple regions of evidence.

    Returns:
        An `Explanation` whose `heat` has a `(frames, height, width)` array for each modality that
        the layer depends on.

    Raises:
        ValueError: If `label` or `layer` is unknown, or the backend is not TensorFlow.
        ImportError: If the `explain` extra is not installed.

    Example:

    >>> model = kg.applications.ShuffleNet3DV2(input_shape=(8, 64, 64, 3), classes=2)
    >>> kg.explain.gradcam(model, np.zeros((9, 48, 64, 3), "uint8")).save("gradcam.png")
    """
    model = flatten_model(model)
    result = add_finger_attribution(model, classify_video(model, video, label))
    if not _get_pixel_streams(result):
        return dataclasses.replace(result, method="Finger occlusion")
    if layer is None and (endpoint := get_endpoint(model, "gradcam")) in model.layers:
        return _compute_elementwise_cam(model, result, endpoint)
    candidates = [x for x in model.layers if len(getattr(x.output, "shape", ())) == 5]
    requested = None if layer is None else coordinates.find_layer(layer, candidates)
    name = "gradcam_plus_plus:GradcamPlusPlus" if plus_plus else "gradcam:Gradcam"
    heat, heat_by_layer = dict(result.heat), {}
    for m, frames in _get_pixel_streams(result).items():
        stream = [x for x in candidates if m in coordinates.get_layer_modalities(x, result.clip)]
        if (target := requested or _select_default_layer(model, stream)) not in stream:
            continue
        if target.name not in heat_by_layer:
            cam = _run_visualizer(name, model, result, penultimate_layer=target, **_RAW_CAM)
            if len(cam) > 1:
                raise ValueError(f"{model.name!r} splits its clip into chunks. Use `saliency`.")
            grid = coordinates.FeatureGrid.from_tensor(model, target.output)
            heat_by_layer[target.name] = grid.upsample(np.asarray(cam[0], "float32"), frames.shape)
        heat[m] = heat_by_layer[target.name]
    return dataclasses.replace(result, method="Grad-CAM++" if plus_plus else "Grad-CAM", heat=heat)


def saliency(model: keras.Model, video: VideoInput, *, label: str | None = None) -> Explanation:
    """Computes saliency maps: the magnitude of a logit's gradient with respect to each pixel.

    Each map is clipped at its 99.9th percentile, since a few outliers would dominate the scale.

    Args:
        model: A keras_gesture model with a classifier, on the TensorFlow backend.
        video: A video, as for `kg.predict`.
        label: The class to explain. Defaults to the predicted class.

    Returns:
        An `Explanation` whose `heat` has a `(frames, height, width)` array for each modality.

    Raises:
        ValueError: If `label` is unknown, or the backend is not TensorFlow.
        ImportError: If the `explain` extra is not installed.

    Example:

    >>> model = kg.applications.ShuffleNet3DV2(input_shape=(8, 64, 64, 3), classes=2)
    >>> kg.explain.saliency(model, np.zeros((9, 48, 64, 3), "uint8")).heat["rgb"].shape
    (8, 64, 64)
    """
    model = flatten_model(model)
    result = classify_video(model, video, label)
    gradients = _run_visualizer("saliency:Saliency", model, result, normalize_map=False)
    maps = [np.minimum(x[0] / (np.percentile(x, 99.9) or 1), 1) for x in gradients]
    heat = {m: x.astype("float32") for m, x in zip(result.clip, maps, strict=True)}
    return dataclasses.replace(result, method="Saliency", heat=heat)
