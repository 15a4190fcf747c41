"""Show the device, the implementation selected for each op, and the reason."""

import argparse
import platform
from importlib import metadata

import keras_gesture as kg
from keras_gesture.cli import common
from keras_gesture.utils.filesystem import get_cache_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_json(parser)


def run(args: argparse.Namespace) -> None:
    import keras

    from keras_gesture.ops.devices import describe_device

    kg.ops.build.artifacts.clear_failures()
    fallback_reason, is_on_gpu = kg.ops.dispatch.get_fallback_reason(), kg.ops.dispatch.is_on_gpu()
    if is_on_gpu:
        reason = fallback_reason or "the CUDA kernels passed their self-test"
        if not fallback_reason and keras.backend.backend() == "tensorflow":
            reason += "; XLA uses the gather implementation"
    else:
        reason = fallback_reason or f"compiled and verified: {kg.ops.cpu.get_library_path()}"
    info = {
        "keras_gesture": kg.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "keras": f"{keras.__version__} on {keras.backend.backend()}",
        "device": describe_device(),
        "av": metadata.version("av"),
        "cache": str(get_cache_directory()),
        "deform_conv3d": "gather" if fallback_reason else "native",
        "grouped_conv3d": "portable" if fallback_reason or is_on_gpu else "native",
        "reason": reason,
    }
    if args.json:
        common.print_json(info)
    else:
        print("\n".join(f"{name:<16}{value}" for name, value in info.items()))
