"""The model zoo. Each name builds a flat Functional model; see its docstring for the arguments."""

from keras_gesture.applications.adaptation import make_deformable, with_classes
from keras_gesture.applications.application import Application
from keras_gesture.applications.c3d import C3D, ModifiedC3D
from keras_gesture.applications.clip_lstm import ClipLSTM
from keras_gesture.applications.fusion import Fusion
from keras_gesture.applications.gesturenet import GestureNet
from keras_gesture.applications.handnet import HandNet
from keras_gesture.applications.i3d import I3D, DeformableI3D
from keras_gesture.applications.inception_resnet import (
    DeformableInceptionResNet3DV2,
    InceptionResNet3DV2,
)
from keras_gesture.applications.mobilenet import MobileNet3DV2
from keras_gesture.applications.registry import get, list_models, load
from keras_gesture.applications.resnet import (
    DeformableResNet3D18,
    DeformableResNet3D34,
    DeformableResNet3D50,
    DeformableResNet3D101,
    DeformableResNeXt3D101,
    ResNet3D18,
    ResNet3D34,
    ResNet3D50,
    ResNet3D101,
    ResNeXt3D101,
)
from keras_gesture.applications.shufflenet import ShuffleNet3DV2
from keras_gesture.applications.squeezenet import SqueezeNet3D

__all__ = [
    "C3D",
    "I3D",
    "Application",
    "ClipLSTM",
    "DeformableI3D",
    "DeformableInceptionResNet3DV2",
    "DeformableResNeXt3D101",
    "DeformableResNet3D18",
    "DeformableResNet3D34",
    "DeformableResNet3D50",
    "DeformableResNet3D101",
    "Fusion",
    "GestureNet",
    "HandNet",
    "InceptionResNet3DV2",
    "MobileNet3DV2",
    "ModifiedC3D",
    "ResNeXt3D101",
    "ResNet3D18",
    "ResNet3D34",
    "ResNet3D50",
    "ResNet3D101",
    "ShuffleNet3DV2",
    "SqueezeNet3D",
    "get",
    "list_models",
    "load",
    "make_deformable",
    "with_classes",
]
