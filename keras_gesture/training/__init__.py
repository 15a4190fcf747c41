"""Fine-tuning, staged training and optimizers. Re-exports `Report` and `predict_each`."""

from keras_gesture.inference.predict import predict_each
from keras_gesture.inference.report import Report
from keras_gesture.training.finetuning import finetune
from keras_gesture.training.optimizers import SGD, Adam
from keras_gesture.training.stages import DEFORMABLE_STAGES, Stage, fit_stages
from keras_gesture.training.two_stage_fusion import fit_fusion

__all__ = [
    "DEFORMABLE_STAGES",
    "SGD",
    "Adam",
    "Report",
    "Stage",
    "finetune",
    "fit_fusion",
    "fit_stages",
    "predict_each",
]
