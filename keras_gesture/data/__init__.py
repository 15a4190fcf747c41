"""Video decoding, dataset loading and augmentation. No function here requires a model."""

from keras_gesture.data import benchmarks, synthetic
from keras_gesture.data.augmentation import Augmentation
from keras_gesture.data.benchmarks.loaders import egogesture, ipn_hand, isogd, jester, nvgesture
from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.inspection import survey
from keras_gesture.data.loading import from_directory, read_catalog
from keras_gesture.data.readers.packed import pack
from keras_gesture.data.synthetic import draw_strokes
from keras_gesture.data.uncut import whole_recordings
from keras_gesture.data.video import VideoError, read_video, write_video
from keras_gesture.data.video.download import download

__all__ = [
    "Augmentation",
    "Catalog",
    "Sample",
    "VideoError",
    "benchmarks",
    "download",
    "draw_strokes",
    "egogesture",
    "from_directory",
    "ipn_hand",
    "isogd",
    "jester",
    "nvgesture",
    "pack",
    "read_catalog",
    "read_video",
    "survey",
    "synthetic",
    "whole_recordings",
    "write_video",
]
