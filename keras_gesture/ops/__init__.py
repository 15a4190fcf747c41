"""Deformable and grouped 3D convolution, each with a native and a portable implementation."""

from keras_gesture.ops.deform_conv import deform_conv3d
from keras_gesture.ops.export import export_scope
from keras_gesture.ops.grouped_conv import grouped_conv3d

__all__ = ["deform_conv3d", "export_scope", "grouped_conv3d"]
