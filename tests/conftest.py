import gc
import os
from collections import Counter
from pathlib import Path

import keras
import pytest

import keras_gesture as kg
from keras_gesture import hand_files
from keras_gesture.training import feature_cache, probe_training
from keras_gesture.weights.pretrained import PRETRAINED_CONFIGS
from tests.helpers import TINY

FOOTAGE = Path(os.environ.get("KERAS_GESTURE_FOOTAGE", Path(__file__).parents[2] / "shared/data"))

# Only the tests that request `hand_networks` see the networks, and no test downloads them.
MODELS_DIRECTORY = os.environ.setdefault(  # Inherited by the workers of pytest-xdist.
    "KERAS_GESTURE_TEST_MODELS", str(hand_files.get_models_directory())
)
os.environ.update(KERAS_GESTURE_MODELS=str(Path(__file__).parent), KERAS_GESTURE_OFFLINE="1")

# For subprocesses: JAX compiles each initializer and op, and optimizing them takes minutes.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
    from tests.library_patches import apply_patches

    apply_patches()

# These take far longer than their test counts suggest.
SLOW_FILES = {"test_backends.py", "test_end_to_end.py", "test_footage.py"}


def pytest_collection_modifyitems(config, items):
    """Orders files by estimated duration under xdist, so that the workers finish together."""
    if hasattr(config, "workerinput"):
        counts = Counter(item.path for item in items)
        items.sort(key=lambda item: (item.path.name not in SLOW_FILES, -counts[item.path]))


def pytest_collection_finish():
    """Excludes the imported libraries' objects from garbage collection."""
    gc.freeze()


def skip_or_fail(available, reason):
    """Skips the test if a dependency is missing, or fails it in CI."""
    if not available:
        (pytest.fail if os.environ.get("KERAS_GESTURE_REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def require_dependency():
    return skip_or_fail


@pytest.fixture(scope="session")
def footage():
    skip_or_fail(FOOTAGE.is_dir(), "needs the real footage: set KERAS_GESTURE_FOOTAGE")
    return FOOTAGE


@pytest.fixture(scope="session")
def native():
    reason = kg.ops.cpu.get_unavailable_reason()
    skip_or_fail(reason is None, f"needs the native ops: {reason}")
    return kg.ops.cpu.require_library()


@pytest.fixture(autouse=True)
def _isolate_feature_cache(tmp_path_factory, monkeypatch):
    """The tests of one run share cached features with each other, but not with the user."""
    directory = tmp_path_factory.getbasetemp() / "features"
    monkeypatch.setattr(feature_cache, "get_feature_directory", lambda: directory)


@pytest.fixture(autouse=True)
def _forget_hand_networks(monkeypatch):
    monkeypatch.setattr(hand_files, "_contents", {})


@pytest.fixture
def live_detector():
    """Lets `finetune` train the live detector, which is slow and which most tests do not use."""


@pytest.fixture(autouse=True)
def _skip_unused_detector(request, monkeypatch):
    if "live_detector" not in request.fixturenames:
        monkeypatch.setattr(probe_training, "add_detector", lambda *_: None)


@pytest.fixture
def hand_networks(_forget_hand_networks, monkeypatch):
    monkeypatch.setenv("KERAS_GESTURE_MODELS", MODELS_DIRECTORY)
    reason = f"needs the hand networks: {hand_files.format_install_command()}"
    skip_or_fail(all(file.read_local() for file in hand_files.HAND_FILES), reason)


@pytest.fixture(params=["native", "gather"])
def implementation(request):
    if request.param == "native":
        request.getfixturevalue("native")
    return request.param


@pytest.fixture(scope="session")
def timm_file():
    def fetch(network):
        try:
            return PRETRAINED_CONFIGS[f"{network}.imagenet"].source.fetch()
        except kg.weights.WeightsError as error:
            return skip_or_fail(False, f"needs the Hub: {error}")

    return fetch


@pytest.fixture(scope="session")
def strokes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("strokes")
    kg.data.draw_strokes(directory, clips=3)
    return directory


@pytest.fixture
def tiny(monkeypatch):
    """Registers a two-stage backbone, and returns its name."""
    monkeypatch.setitem(kg.applications.registry._APPLICATIONS, "Tiny", TINY)
    return "Tiny"


@pytest.fixture
def policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


@pytest.fixture(autouse=True)
def _set_random_seed():
    keras.utils.set_random_seed(0)
