"""Model export to ONNX, LiteRT and SavedModel."""

from keras_gesture.exporting.exporter import export
from keras_gesture.exporting.report import ExportReport

__all__ = ["ExportReport", "export"]
