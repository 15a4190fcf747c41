"""The size and latency of each model, and the fusion block compared with a PyTorch version."""

import numpy as np

from benchmarks.harness import Worker, measure_median_ms, measure_rounds_ms, print_table

_PLAIN_ONLY = ["C3D", "ModifiedC3D", "MobileNet3DV2", "SqueezeNet3D", "ShuffleNet3DV2"]
_WITH_DEFORMABLE = [
    *(f"ResNet3D{depth}" for depth in (18, 34, 50, 101)),
    *("ResNeXt3D101", "I3D", "InceptionResNet3DV2"),
]
FAMILIES = [[name, f"Deformable{name}"] for name in _WITH_DEFORMABLE]
FAMILIES += [[name] for name in _PLAIN_ONLY]
_CLIP_SIZE = 32, 112, 112
# (shape, heads) at I3D's four fusion points for 64x224x224 clips, and one case not used in tuning.
_CTFB_CASES = [
    ((1, 32, 28, 28, 192), 3),
    ((1, 16, 14, 14, 480), 8),
    ((1, 8, 7, 7, 832), 13),
    ((1, 8, 7, 7, 1024), 16),
    ((3, 5, 9, 11, 232), 4),
]
_ECSA_SHAPES = (1, 16, 28, 28, 192), (1, 160, 28, 28, 192)


def benchmark_models() -> None:
    rows = []
    with Worker("zoo_keras") as worker:
        for names in FAMILIES:
            cases = [{"name": name, "size": _CLIP_SIZE} for name in names]
            jobs = [(worker, "build_predict_workload", case) for case in cases]
            times = measure_rounds_ms(*jobs, rounds=21 if len(names) > 1 else 3)
            ratios = np.median(times / times[:, :1], axis=0)  # Per round, so that drift cancels.
            for name, ms, ratio in zip(names, np.median(times, axis=0), ratios, strict=True):
                parameters, flops = worker.call("count_cost", name=name, size=_CLIP_SIZE)
                cells = f"{parameters:,}", f"{flops / 1e9:.1f}", f"{ms:.0f}"
                rows.append([name, *cells, "" if name == names[0] else f"{ratio:.2f}x"])
    header = ["Model", "Parameters", "GFLOPs", "ms", "Against plain"]
    print_table("One clip of 32x112x112 (C3D: 16 frames), 249 classes", header, rows)


def benchmark_fusion() -> None:
    rows = []
    with Worker("zoo_keras") as keras_worker, Worker("zoo_torch") as torch_worker:
        for shape, heads in _CTFB_CASES:
            job = "build_ctfb_workload", {"shape": shape, "heads": heads}
            ms, torch_ms = measure_median_ms((keras_worker, *job), (torch_worker, *job))
            rows.append([shape, f"{ms:.0f}", f"{torch_ms:.0f}", f"{torch_ms / ms:.1f}x"])
    print_table("CTFB: ms, forward and backward", ["Shape", "Ours", "PyTorch", "Speed-up"], rows)
    rows = []
    for shape in _ECSA_SHAPES:
        with Worker("zoo_keras") as worker:
            peak_mb = worker.request("measure_peak_mb", "build_ecsa_workload", shape=shape, heads=3)
        rows.append([f"{np.prod(shape[1:4]):,}", round(peak_mb)])
    print_table("ECSA at 192 channels: peak MB, forward and backward", ["Positions", "MB"], rows)
