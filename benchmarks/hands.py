"""The hand networks against LiteRT, on one image, with all cores."""

import os
from collections.abc import Callable

import numpy as np

from benchmarks.harness import Worker, measure_median_ms, print_table
from keras_gesture.hand_files import LANDMARK_FILE, PALM_FILE

_FILES = {"PalmDetector": PALM_FILE, "HandLandmarker": LANDMARK_FILE}


def prepare_keras(name: str) -> Callable[[], object]:
    import keras_gesture as kg

    model = getattr(kg.hands, name)()
    image = np.random.default_rng(0).random((1, *model.input_shape[1:]), "float32")
    return lambda: model.predict_on_batch(image)


def prepare_litert(name: str) -> Callable[[], object]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=_FILES[name].read(), num_threads=os.cpu_count())
    interpreter.allocate_tensors()
    (details,) = interpreter.get_input_details()
    image = np.random.default_rng(0).random(details["shape"], "float32")

    def predict() -> list[np.ndarray]:
        interpreter.set_tensor(details["index"], image)
        interpreter.invoke()
        return [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]

    return predict


def benchmark_networks() -> None:
    rows = []
    with Worker("hands") as ours, Worker("hands") as peer:
        for name in _FILES:
            jobs = (ours, "prepare_keras", {"name": name}), (peer, "prepare_litert", {"name": name})
            ours_ms, peer_ms = measure_median_ms(*jobs, rounds=9)
            rows.append([name, f"{ours_ms:.1f}", f"{peer_ms:.1f}", f"{peer_ms / ours_ms:.2f}x"])
    print_table("Hand networks, ms per image", ["Network", "Ours", "LiteRT", "Speed-up"], rows)
