"""Opens an exported recognizer step in ONNX Runtime or LiteRT."""

import json
import math
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from keras_gesture.runtime.step_runner import StepFunction
from keras_gesture.utils.types import StrPath

METADATA_KEY, METADATA_FILENAME = "keras_gesture", "keras_gesture.json"
MAX_METADATA_BYTES = 2**20


def _load_onnx(path: Path, threads: int) -> tuple[StepFunction, str]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run_step(rgb: np.ndarray, step: np.ndarray, state: np.ndarray) -> dict[str, np.ndarray]:
        outputs = session.run(names, {"rgb": rgb, "step": step, "state": state})
        return dict(zip(names, outputs, strict=True))

    return run_step, session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "")


def _load_litert(path: Path, threads: int) -> tuple[StepFunction, str]:
    from ai_edge_litert.interpreter import Interpreter

    with zipfile.ZipFile(path) as archive, archive.open(METADATA_FILENAME) as file:
        metadata = file.read(MAX_METADATA_BYTES).decode()
    interpreter = Interpreter(model_content=path.read_bytes(), num_threads=threads)
    runner = interpreter.get_signature_runner()
    return lambda rgb, step, state: runner(rgb=rgb, step=step, state=state), metadata


# The format's name, the package that runs it and the loader, by suffix.
STEP_FORMATS = {
    ".onnx": ("ONNX", "onnxruntime", _load_onnx),
    ".tflite": ("LiteRT", "ai_edge_litert", _load_litert),
}


def check_step_suffix(path: Path) -> None:
    if path.suffix.lower() not in STEP_FORMATS:
        raise ValueError(f"A recognizer step must end in .onnx or .tflite. Received: path={path}")


def load_step(path: StrPath, threads: int = 1) -> tuple[StepFunction, dict[str, float], int]:
    """Returns the step function in a file, the thresholds by label, and the size of the state."""
    check_step_suffix(path := Path(path))
    name, package, load = STEP_FORMATS[path.suffix.lower()]
    if not find_spec(package):
        raise ImportError(f"Running {path} requires: pip install {package}")
    path.open("rb").close()  # Raises the standard exception for a missing or unreadable file.
    try:
        run_step, text = load(path, threads)
    except Exception as error:  # Each runtime has its own exception types.
        raise ValueError(f"{path} is not a valid {name} model: {str(error)[:300]}") from error
    try:
        metadata = json.loads(text)
        pairs = zip(metadata["labels"], metadata["thresholds"], strict=True)
        thresholds = {k: math.inf if k == metadata["background"] else float(x) for k, x in pairs}
        return run_step, thresholds, int(metadata["state_size"])
    except (KeyError, TypeError, ValueError) as error:
        message = f"{path} is not a recognizer step. Export the model with `--stream`."
        raise ValueError(message) from error
