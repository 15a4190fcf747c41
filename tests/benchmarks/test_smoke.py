"""Runs each CPU benchmark end to end at a tiny size, and checks its output but not its timings.

Workers run in the test process, since importing TensorFlow in each would take minutes in total.
"""

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import pkgutil
import re
import shutil
import sys
import types

import pytest

import benchmarks
import keras_gesture as kg
from benchmarks import (
    accuracy,
    convolutions,
    exports,
    few_shot,
    harness,
    latency,
    live,
    loading,
    speed,
    zoo,
)
from benchmarks.__main__ import main
from keras_gesture import cli
from keras_gesture.applications import Application
from keras_gesture.training import Stage
from tests.helpers import TINY, build_tiny_model

CONV_CASES = [("case", (1, 3, 4, 5, 4), 2, 2)]
TRAIN_OPTIONS = {"model": "Tiny", "frames": 2, "size": 16, "epochs": 1}


@pytest.fixture
def override(monkeypatch):
    """Sets attributes of a module for the duration of a test."""

    def set_attributes(target, **attributes):
        for name, value in attributes.items():
            monkeypatch.setattr(target, name, value)

    return set_attributes


@pytest.fixture(autouse=True)
def _in_process_workers(override, require_dependency):
    require_dependency(sys.platform == "linux", "the benchmarks read /proc")

    def start_worker(worker, module, python=None):
        worker._send = harness.JobRunner(module).handle_request

    override(harness.Worker, __init__=start_worker, __exit__=lambda *_: None)
    override(harness, _MIN_ROUND_SECONDS=1e-9, _COOLDOWN_SECONDS=0)


@pytest.fixture(autouse=True)
def _tiny_models(monkeypatch, override):
    """Registers Tiny and DeformableTiny, and makes `kg.finetune` train the first."""
    network = dataclasses.replace(TINY.network, deformable=[["two"]], deformable_blocks=1)
    for name, deformable in {"Tiny": False, "DeformableTiny": True}.items():
        application = Application(network, deformable)
        monkeypatch.setitem(kg.applications.registry._APPLICATIONS, name, application)
    override(kg, finetune=functools.partial(kg.finetune, **TRAIN_OPTIONS))
    override(speed, MODELS=["Tiny", "DeformableTiny"], SIZES={"paper": (3, 9, 12)})


@pytest.fixture
def torch_baselines(monkeypatch, require_dependency):
    require_dependency(importlib.util.find_spec("torch"), "needs torch")
    import torch

    from tests.benchmarks import fake_baselines

    for name in ("tvdcn.ops", "decord"):
        monkeypatch.setitem(sys.modules, name, fake_baselines)
    monkeypatch.setitem(sys.modules, "tvdcn", types.SimpleNamespace(ops=fake_baselines))
    monkeypatch.setenv("TVDCN_PYTHON", sys.executable)
    # Importing the benchmarks changes these process-wide settings.
    monkeypatch.setattr(torch, "set_flush_denormal", lambda _: None)
    settings = torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32
    yield
    torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32 = settings


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A FOOTAGE directory of synthetic clips."""
    root = tmp_path_factory.mktemp("footage")
    write_set = functools.partial(kg.data.synthetic.write_set, size=32, fps=4, view="wearer")
    classes = {"left": "swipe_left", "right": "swipe_right", "circle": "circle_ccw"}
    write_set(root / "air-strokes/train", classes, 3)
    write_set(root / "air-strokes/val", classes, 1, seed=1)
    for split in ("train", "val"):
        write_set(root / "utd-depth" / split, ["wave"], 1, modalities=["depth"])
        write_set(root / "rgbd" / split, ["wave", "push"], 1, modalities=["rgb", "depth"])
    return root


@pytest.fixture
def read_tables(capsys):
    """Returns the printed tables as lists of rows by header, and checks that they are complete."""

    def parse_output():
        tables = []
        for text in re.findall(r"(?m)(?:^\|.*\n)+", capsys.readouterr().out):
            header, rule, *rows = (
                [cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()
            )
            assert set("".join(rule)) == {"-"}
            tables.append([dict(zip(header, row, strict=True)) for row in rows])
        return tables

    return parse_output


def assert_numeric(row, skip=0):
    """Checks that each cell after the first `skip` has finite, non-negative numbers."""
    number = r"\d[\d,]*(\.\d+)?(e[-+]\d+)?(x|%| s)?"
    for column, cell in list(row.items())[skip:]:
        assert re.fullmatch(rf"{number}( / {number})?", cell), (column, cell)


def test_every_module_imports(torch_baselines, require_dependency):
    require_dependency(importlib.util.find_spec("jax"), "needs jax")
    for module in pkgutil.iter_modules(benchmarks.__path__, "benchmarks."):
        importlib.import_module(module.name)


@pytest.mark.parametrize("argv", [["typo"], ["speed", "--models", "Typo*"]])
def test_unknown_names_are_rejected(argv, capsys):
    with pytest.raises(SystemExit):
        main(argv)
    assert argv[-1] in capsys.readouterr().err.splitlines()[-1]


def test_deformable(native, torch_baselines, override, read_tables):
    override(convolutions, _DEFORMABLE_CASES=CONV_CASES)
    main(["deformable"])
    [[row]] = read_tables()
    assert_numeric(row, skip=2)
    assert float(row["Difference"]) < 1e-4


def test_grouped(native, torch_baselines, override, read_tables):
    override(convolutions, _GROUPED_CASES=CONV_CASES)
    main(["grouped"])
    [[row]] = read_tables()
    assert_numeric(row, skip=2)


def test_memory(native, override, read_tables):
    override(convolutions, _MEMORY_CASES=CONV_CASES)
    main(["memory"])
    [[row]] = read_tables()
    assert_numeric(row, skip=2)


def test_models(override, read_tables):
    override(zoo, FAMILIES=[["Tiny", "DeformableTiny"]], _CLIP_SIZE=(2, 8, 8))
    main(["models"])
    [[plain, deformable]] = read_tables()
    assert_numeric(deformable, skip=1)
    # Two convolutions with batch norm, and the head.
    assert plain["Parameters"] == f"{27 * 3 * 16 + 27 * 16 * 32 + 2 * (16 + 32) + 33 * 249:,}"


def test_fusion(torch_baselines, override, read_tables):
    override(zoo, _CTFB_CASES=[((1, 2, 3, 4, 16), 2)], _ECSA_SHAPES=[(1, 2, 3, 4, 12)])
    main(["fusion"])
    [time_row], [memory_row] = read_tables()
    assert_numeric(time_row, skip=1)
    assert_numeric(memory_row)
    assert memory_row["Positions"] == "24"


def test_speed(torch_baselines, read_tables):
    """The benchmark itself exits unless the PyTorch port reproduces the Keras scores."""
    main(["speed", "--models", "DeformableTiny", "--tasks", "train", "--compile"])
    [[row]] = read_tables()
    assert (row["Model"], row["Task"], row.pop("Compiled")) == ("DeformableTiny", "train", "-")
    # Memory is relative to the time of import, and other tests may have freed some since.
    assert_numeric({column: cell.lstrip("-") for column, cell in row.items()}, skip=3)


def test_waits(read_tables):
    main(["waits", "--models", "Tiny"])
    [[row]] = read_tables()
    assert_numeric(row, skip=1)


def test_commands(override, read_tables):
    """Runs one command. The CLI's tests run the others, so only their arguments are checked."""
    for line in set(latency.COMMANDS) - {"--help"}:
        cli._build_parser().parse_args(line.split())
    override(latency, _IMPORTS=["keras_gesture"], COMMANDS=["--help"])
    main(["commands"])
    [rows] = read_tables()
    assert [row["Command"] for row in rows] == ["import keras_gesture", "keras-gesture --help"]
    assert_numeric(rows[1], skip=1)


def test_loaders(torch_baselines, override, read_tables):
    override(loading, _CLIP_COUNT=2, _UNIQUE_CLIP_COUNT=1, _ROUNDS=1)
    override(importlib.import_module("benchmarks.loading_torch"), _WORKER_COUNT=0)
    main(["loaders"])
    [rows] = read_tables()
    assert len(rows) == 3
    for row in rows:
        assert_numeric(row, skip=1)


def test_jester(override, read_tables):
    override(loading, _CLIP_COUNT=1, _UNIQUE_CLIP_COUNT=1, _JESTER_SAMPLE_COUNT=20)
    override(importlib.import_module("benchmarks.loading_keras"), _JESTER_BATCH_SIZE=1)
    main(["jester"])
    [[row]] = read_tables()
    assert_numeric(row)


@pytest.fixture
def _export_runtimes(require_dependency):
    for name in ("tf2onnx", "onnxruntime", "ai_edge_litert"):
        require_dependency(importlib.util.find_spec(name), f"needs {name}")


@pytest.mark.usefixtures("_export_runtimes")
def test_exports(override, read_tables, tmp_path):
    model = kg.applications.get("Tiny")(input_shape=(2, 16, 16, 3), classes=2)
    model.save(path := tmp_path / "model.keras")
    override(exports, _MODEL=path, _CLIP=exports._CLIP[:, :2, :16, :16], _PRECISIONS=["float32"])
    main(["exports"])
    [[onnx_row, litert_row]] = read_tables()
    assert onnx_row["Runtime"] != litert_row["Runtime"]
    assert_numeric(onnx_row, skip=2)
    assert_numeric(litert_row, skip=2)


@pytest.mark.usefixtures("_export_runtimes")
def test_exportable(override, capsys):
    override(exports, _FAMILIES=["Tiny"], _PATHWAYS=[], _EXPORT_NAMES=["model.onnx"])
    main(["exportable"])
    [difference] = re.findall(r"Tiny: .* in \d+ s, .* difference (\S+)", capsys.readouterr().out)
    assert float(difference) < 1e-3


def test_accuracy_deformable(root, override, read_tables, tmp_path):
    stages = Stage("first", 1, 0.01), Stage("second", 1, 0.001)
    override(accuracy, _RESNET="Tiny", _RESNET_WEIGHTS=None, _RESNET_STAGES=stages, _SEEDS=[0])
    override(accuracy, _RESNET_CLIP=accuracy._RESNET_CLIP.replace(frames=2, size=16))
    accuracy.PARTS["deformable"](root / "air-strokes", tmp_path)
    [[row, mean]] = read_tables()
    assert_numeric(row)
    assert mean == row | {"Seed": "Mean"}


def test_accuracy_fusion(root, override, read_tables, tmp_path):
    override(accuracy, _FUSION_BACKBONE="Tiny", _UNIMODAL_STAGE=Stage("alone", 1, 0.005))
    accuracy.PARTS["fusion"](root / "rgbd", tmp_path, "rgb", "depth")
    [[row]] = read_tables()
    assert list(row) == ["rgb", "depth", "late fusion", "CTFB, shared"]
    assert_numeric(row)


def test_hands(hand_networks, read_tables):
    main(["hands"])
    [rows] = read_tables()
    assert [row["Network"] for row in rows] == ["PalmDetector", "HandLandmarker"]
    for row in rows:
        assert_numeric(row, skip=1)


def test_few_shot_shipped(root, override, capsys):
    def load_tiny_model(name):
        clip = kg.ClipSpec(frames=2, size=16, modalities=[name.removeprefix("gesturenet.")])
        return build_tiny_model(kg.data.synthetic.VOCABULARY, clip, deformable=False)

    override(kg.applications, load=load_tiny_model)
    few_shot.PARTS["shipped"](root)
    reports = re.findall(r"(?m)^(\S.*), (train|val): .*\d%", capsys.readouterr().out)
    assert len(set(reports)) == 8


def test_few_shot_tuned(root, override, read_tables, tmp_path):
    def run_in_process(flag, module, *arguments):
        options = [f"--{name}={value}" for name, value in TRAIN_OPTIONS.items()]
        with contextlib.redirect_stdout(None):
            assert cli.main([*map(str, arguments), *options]) == 0

    override(few_shot, _SEEDS=[0], _DATASETS=["air-strokes"])
    override(few_shot, RUN_DIRECTORY=tmp_path / "runs", run_python=run_in_process)
    few_shot.PARTS["tuned"](root)
    [corrupted], [row] = read_tables()
    assert_numeric(corrupted)
    assert_numeric(row, skip=1)
    assert corrupted["Unchanged"] == row["val"]
    assert (tmp_path / "runs" / live._STROKES_MODEL.name).exists()


def test_few_shot_three(root, override, read_tables):
    def finetune_with_report(train, val, seed):
        """Attaches `report` as the default linear probe does, which takes ten times as long."""
        assert len(train.samples) == 3 * 3
        model = kg.training.finetune(train, seed=seed, **TRAIN_OPTIONS)
        model.report = kg.evaluate(model, val)
        return model

    override(few_shot, _SEEDS=[0])
    override(kg, finetune=finetune_with_report)
    few_shot.PARTS["three"](root)
    [[row]] = read_tables()
    assert_numeric(row)
    assert row["Seed 0"] == row["Mean"]


@pytest.fixture
def run_live(root, tmp_path, override, read_tables):
    """Runs a part of `benchmarks.live` with a tiny model in place of each model that it loads."""
    model = build_tiny_model(["left", "right", "circle"], deformable=False)
    override(kg.applications, load=lambda source: model)
    override(kg.data.synthetic, Recording=functools.partial(kg.data.synthetic.Recording, size=32))
    override(live, _FRAME_RATES=[10])
    for name in ("air-strokes", "webcam", "fingers"):
        (tmp_path / name).symlink_to(root / "air-strokes")

    def run_part(name, **constants):
        override(live, **constants)
        live.PARTS[name](tmp_path)
        return read_tables()[-1]

    return run_part


def test_live_streams(run_live):
    rows = run_live("streams")
    assert {row["fps"] for row in rows} == {"10"}
    assert rows[-1]["Scenario"] == "Cross-faded with no pause"
    assert re.fullmatch(r"-?\d+\.\d%", rows[-1]["Levenshtein accuracy"])


def test_live_unknown(run_live):
    [row] = run_live("unknown", _UNKNOWN_LABELS=("left",))
    assert int(row["With an event"]) <= int(row["Clips"]) > 0


def test_live_idle(run_live):
    rows = run_live("idle", _IDLE_SCENE_COUNT=1, _IDLE_SCENE_SECONDS=1)
    assert [row["Events"].isdigit() for row in rows] == [True] * 3


def test_live_speed(run_live):
    rows = run_live("speed", _RESOLUTIONS=[(64, 48)])
    assert [row["Camera"] for row in rows] == ["64x48"]
    assert_numeric(rows[0], skip=1)


def test_live_hour(run_live):
    [row] = run_live("hour", _FRAMES_PER_MEMORY_SAMPLE=5)
    assert list(row) == ["10", "20", "30", "40", "50", "60"]
    assert_numeric(row)


def test_live_uncut(override, tmp_path, capsys):
    override(kg.applications, load=lambda source: build_tiny_model(deformable=False))
    recording = kg.data.synthetic.Recording(["swipe_left"], size=64, view="wearer", seed=1)
    kg.data.write_video(tmp_path / "a.mp4", (frames["rgb"] for _, frames in recording), 15)
    (tmp_path / "formats/congd").mkdir(parents=True)
    shutil.copy(tmp_path / "a.mp4", tmp_path / "formats/congd/00001.M.avi")
    live.PARTS["uncut"](tmp_path)
    output = capsys.readouterr().out
    [duration] = re.findall(r"00001.M.avi, ([\d.]+) s", output)
    start, end = re.findall(r"([\d.]+) to +([\d.]+) s: \(\w+\) \d+%", output)[0]
    assert 0 <= float(start) <= float(end) <= float(duration)
