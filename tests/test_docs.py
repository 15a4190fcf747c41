"""Runs the docstring examples and the manual's code, and checks that the references are whole."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture import cli
from keras_gesture.applications import registry
from keras_gesture.utils.logging import logger
from tests.helpers import ROOT, TINY, build_tiny_model
from tests.weights.test_hub import hub as hub

DOCTEST_GLOBALS = {"kg": kg, "np": np, "keras": keras, "Path": Path}
DOCTEST_MODULES = [
    module.name
    for module in pkgutil.walk_packages(kg.__path__, "keras_gesture.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text()
]
PUBLIC_PACKAGES = ["", *(f".{name}" for name in kg._PACKAGES), ".data.synthetic"]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for pattern in ("README.md", "CHANGELOG.md", "applications/*/*.md", "docs/**/*.md")
    for path in sorted(ROOT.glob(pattern))
}
# The other commands train, export, compile, or need a camera or a checkpoint, and are only parsed.
INEXPENSIVE_COMMANDS = {"evaluate", "explain", "inspect", "pack", "predict", "push"}


def list_code_blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def list_commands(text):
    """Returns the arguments of each `keras-gesture` command in the shell blocks of `text`."""
    script = "\n".join(list_code_blocks(text, "sh")).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"keras-gesture (.*)", script)]


def is_inexpensive(arguments):
    return arguments[0] in INEXPENSIVE_COMMANDS or (
        arguments[0] == "live" and "take.mp4" in arguments
    )


def get_public_objects(package):
    module = importlib.import_module(f"keras_gesture{package}")
    return {name: getattr(module, name) for name in module.__all__}


def write_public_datasets(directory, video_path):
    """Writes minimal copies of Jester, IsoGD and IPN Hand, in their published layouts."""
    annotations = {
        "jester/jester-v1-labels.csv": "Swiping Left\nSwiping Right",
        "jester/jester-v1-train.csv": "1;Swiping Left\n2;Swiping Right",
        "jester/jester-v1-validation.csv": "1;Swiping Left\n2;Swiping Right",
        "isogd/valid_list.txt": "M_00001.mp4 K_00001.mkv 1",
        "ipn/Annot_TestList.txt": "1CM1_1_R_#1,G01,4,2,9,8",
    }
    for name in ("jester/20bn-jester-v1/1", "jester/20bn-jester-v1/2", "isogd", "ipn/videos"):
        (directory / name).mkdir(parents=True)
    for name, text in annotations.items():
        (directory / name).write_text(text)
    for name in ("isogd/M_00001.mp4", "ipn/videos/1CM1_1_R_#1.mp4"):
        shutil.copy(video_path, directory / name)
    frames = kg.data.read_video(video_path)
    kg.data.write_video(directory / "isogd/K_00001.mkv", frames[..., :1].astype("uint16"))
    for index, frame in enumerate(frames[:8]):
        name = f"{index // 4 + 1}/{index % 4 + 1:05}.jpg"
        keras.utils.save_img(directory / "jester/20bn-jester-v1" / name, frame)


def keep_two_classes(directory):
    """Deletes two of the four strokes from each split, since full-size training is slow."""
    for path in (*directory.glob("*/down"), *directory.glob("*/right")):
        shutil.rmtree(path)


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """A directory with the files that the manual's examples read."""
    directory = tmp_path_factory.mktemp("example_files")
    kg.data.draw_strokes(directory / "clips/train", clips=2)
    kg.data.draw_strokes(directory / "clips/val", clips=1, seed=1)
    for name in ("swipe.mp4", "take.mp4", "a.mp4", "b.mp4"):
        shutil.copy(directory / "clips/val/left/01.mp4", directory / name)
    (directory / "segments.csv").write_text("path,label,start,end\ntake.mp4,left,0.1,0.6")
    write_public_datasets(directory / "data", directory / "swipe.mp4")
    build_tiny_model().save(directory / "gestures.keras")
    ipn_labels = kg.data.benchmarks.read("ipn_hand", directory / "data/ipn", "test").class_names
    build_tiny_model(ipn_labels, deformable=False).save(directory / "ipn.keras")
    return directory


@pytest.fixture
def example_directory(example_files, tmp_path, monkeypatch):
    """Changes to a copy of `example_files`, and undoes the examples' changes to global state."""
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "examples"))
    # The fusion guide traces four training steps, so a two-layer backbone replaces its own.
    substitutes = {"SqueezeNet3D": TINY, "Tiny": TINY}
    monkeypatch.setattr(registry, "_APPLICATIONS", registry._APPLICATIONS | substitutes)
    level = logger.level
    yield
    logger.setLevel(level)


@pytest.mark.parametrize("module_name", DOCTEST_MODULES)
def test_docstring_examples_pass(module_name, tmp_path, monkeypatch, request):
    if module_name == "keras_gesture.hands.tracker":
        request.getfixturevalue("hand_networks")
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(module_name)
    assert not doctest.testmod(module, extraglobs=DOCTEST_GLOBALS).failed


@pytest.mark.parametrize("package", PUBLIC_PACKAGES)
def test_every_public_name_has_an_example(package):
    objects = get_public_objects(package)
    assert not [name for name, x in objects.items() if callable(x) and ">>>" not in x.__doc__]


@pytest.mark.parametrize("package", PUBLIC_PACKAGES)
def test_api_index_lists_every_public_name(package):
    expected = {f"kg{package}.{name}" for name in get_public_objects(package)}
    actual = re.findall(r"kg(?:\.\w+)+", PAGES["docs/api.md"])
    assert not [
        name for name in expected if not any(f"{x}.".startswith(f"{name}.") for x in actual)
    ]


def test_cli_reference_lists_every_command():
    expected = re.findall(r"^    (\w+)", cli._build_parser().format_help(), re.MULTILINE)
    assert re.findall(r"^\| `(\w+)` \|", PAGES["docs/cli.md"], re.MULTILINE) == expected


def test_environment_variable_table_is_complete():
    paths = [ROOT / "tests/conftest.py"]
    for pattern in ("keras_gesture/**/*.py", "applications/**/*.py", "benchmarks/*.py"):
        paths += ROOT.glob(pattern)
    paths += [path for path in ROOT.glob("custom_ops/**/*") if path.is_file()]
    source = "\n".join(path.read_text() for path in paths)
    patterns = [
        r'(?:environ(?:\.get\(|\.setdefault\(|\[)|getenv\()\s*"(\w+)"',
        r'"(\w+)" (?:not )?in os\.environ',
        r"\b((?:KERAS_GESTURE|HF)_[A-Z_]+)",
    ]
    expected = {name for pattern in patterns for name in re.findall(pattern, source)}
    first_cells = re.findall(r"^\| (.*?) \|", PAGES["docs/configuration.md"], re.MULTILINE)
    actual = set(re.findall(r"`(\w+)`", " ".join(first_cells)))
    assert actual == expected | {"KERAS_BACKEND", "SSL_CERT_FILE"}  # Read by Keras and by `ssl`.


@pytest.mark.parametrize("page", PAGES)
def test_page_has_valid_links_and_no_unrun_python_blocks(page):
    for link in re.findall(r"\]\(([\w./]+)[#)]", PAGES[page]):
        assert (ROOT / page).parent.joinpath(link).exists()
    fences = re.findall(r"^[ >]*(?:```|~~~).*", PAGES[page], re.MULTILINE)
    languages = {"python", "sh", "json", "text"}
    languages |= {"html"} if page == "docs/web.md" else set()  # exporting/web/test_demo.py runs it.
    assert set(fences[::2]) <= {f"```{language}" for language in languages}


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in PAGES[page]])
def test_python_blocks_run(page, example_directory, timm_file, request):
    code = "\n".join(list_code_blocks(PAGES[page], "python"))
    if '"imagenet"' in code:
        timm_file("ResNet3D18")
        for path in Path("clips/train").glob("*/02.mp4"):
            path.unlink()
        if "epochs=5" in code:
            keep_two_classes(Path("clips"))
    if page == "docs/hands.md":
        request.getfixturevalue("hand_networks")
    if "push_to_hub" in code:
        request.getfixturevalue("hub")
    exec(compile(code, f"<{page}>", "exec"), {})


@pytest.mark.parametrize("page", [page for page in PAGES if list_commands(PAGES[page])])
def test_commands_parse_and_inexpensive_ones_run(page, example_directory, hub):
    for arguments in list_commands(PAGES[page]):
        cli._build_parser().parse_args(arguments)
        if is_inexpensive(arguments):
            assert cli.main(arguments) == 0, arguments


def test_finetune_with_fit_example_runs(tmp_path, monkeypatch, timm_file, capsys):
    timm_file("ResNet3D18")
    for split in ("train", "val"):
        kg.data.draw_strokes(tmp_path / split, clips=1)
    keep_two_classes(tmp_path)
    monkeypatch.setattr("sys.argv", ["example", str(tmp_path), str(tmp_path / "model.keras")])
    runpy.run_path(str(ROOT / "examples/finetune_with_fit.py"))
    assert "on 2 videos" in capsys.readouterr().out
