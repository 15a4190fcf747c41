import queue
import threading

import pytest

import keras_gesture as kg
from tests.helpers import build_tiny_model
from tests.studio.client import TIMEOUT_SECONDS, draw_moving_square, run_studio


@pytest.fixture
def studio(tmp_path):
    with run_studio(tmp_path / "clips") as client:
        yield client


@pytest.fixture(scope="session")
def video_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "clip.mp4"
    kg.data.write_video(path, [frame for _, frame in draw_moving_square(1, (0, 1))])
    return path.read_bytes()


@pytest.fixture
def add_clips(studio, video_bytes):
    def write_files(*clip_ids):
        for path in map(studio.root.joinpath, clip_ids):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(video_bytes)

    return write_files


@pytest.fixture
def fake_training(monkeypatch):
    """Replaces `finetune` with a function that reports its catalog, and waits to be released."""
    catalogs, semaphore = queue.Queue(), threading.Semaphore(0)

    def finetune(catalog, progress, **_):
        catalogs.put(catalog)
        while not semaphore.acquire(timeout=0.01):
            progress("Reading", 1, 4)
        model = build_tiny_model(catalog.class_names, deformable=False)
        model.report = None
        return model

    monkeypatch.setattr(kg, "finetune", finetune)
    return lambda: catalogs.get(timeout=TIMEOUT_SECONDS), semaphore.release
