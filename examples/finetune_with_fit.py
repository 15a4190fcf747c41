"""Fine-tunes with plain `model.fit`: python examples/finetune_with_fit.py CLIPS MODEL.keras

CLIPS contains `train` and `val`, each with one directory of videos per gesture.
"""

import sys
from pathlib import Path

import keras_gesture as kg

data_directory, model_path = map(Path, sys.argv[1:])

train = kg.data.from_directory(
    data_directory / "train", frames=16, size=112, batch_size=8, training=True
)
model = kg.applications.DeformableResNet3D18(
    weights="imagenet", input_shape=(16, 112, 112, 3), classes=train.class_names
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train, epochs=5)
model.save(model_path)

print(kg.evaluate(kg.applications.load(model_path), data_directory / "val"))
