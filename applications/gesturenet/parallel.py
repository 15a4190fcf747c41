"""Generates and prefetches batches in worker processes: one per core but one, up to 15."""

import collections
import multiprocessing
import os
import pickle
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import cv2

from keras_gesture.utils.concurrency import THREAD_COUNT

_PREFETCH_PER_WORKER = 3


def _exit_with_parent(directory: str) -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    shutil.rmtree(directory, ignore_errors=True)
    os._exit(1)


def _initialize_worker(directory: str) -> None:
    """Limits the worker to one OpenCV thread and no GPU, and makes it exit if its parent dies."""
    os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    cv2.setNumThreads(1)
    threading.Thread(target=_exit_with_parent, args=[directory], daemon=True).start()


def _write_batch(path: Path, generate: Callable[[Any], Any], seed: Any) -> Path:
    """Passes a batch through a file: reading it from a pipe would load the training process."""
    with path.open("wb") as file:
        pickle.dump(generate(seed), file, pickle.HIGHEST_PROTOCOL)
    return path


def generate_in_processes(generate: Callable[[Any], Any], seeds: Iterable[Any]) -> Iterator[Any]:
    """Yields `generate(seed)` for each of `seeds`, in order."""
    worker_count, context = max(THREAD_COUNT - 1, 1), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as directory:
        pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (directory,))
        try:
            futures = (
                pool.submit(_write_batch, Path(directory, str(index)), generate, seed)
                for index, seed in enumerate(seeds)
            )
            pending = collections.deque(islice(futures, _PREFETCH_PER_WORKER * worker_count))
            while pending:
                with (path := pending.popleft().result()).open("rb") as file:
                    batch = pickle.load(file)
                path.unlink()
                pending.extend(islice(futures, 1))
                yield batch
        finally:
            pool.shutdown(cancel_futures=True)
