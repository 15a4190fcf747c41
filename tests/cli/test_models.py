"""`keras-gesture models`, and the agreement of its index with the weight files and model cards."""

import json
import re
import zipfile

import pytest

import keras_gesture as kg
from keras_gesture.weight_index import WEIGHT_INDEX, Score
from keras_gesture.weights.pretrained import PRETRAINED_CONFIGS
from tests.helpers import ROOT, run_python

BUNDLED = {entry.name: entry for entry in WEIGHT_INDEX if entry.source == "bundled"}
DOWNLOADED = {entry.name: entry for entry in WEIGHT_INDEX if entry.source != "bundled"}


def test_json_lists_every_weight_set_without_loading_a_library(tmp_path):
    code = """
        import sys
        from keras_gesture.cli import main
        assert main(["models", "--json"]) == 0
        assert not {"keras", "tensorflow", "numpy", "huggingface_hub"} & set(sys.modules)
    """
    stdout, _ = run_python(code, KERAS_GESTURE_CACHE=tmp_path)
    assert [json.loads(line)["name"] for line in stdout.splitlines()] == list(PRETRAINED_CONFIGS)


def test_patterns_select_rows_by_name_or_alias(run_cli):
    _, row = run_cli("models", "*mobile*").out.splitlines()
    expected = ["MobileNet3DV2.imagenet", "14.2 MB", "rgb 16x112x112x3", "1000", "Apache-2.0"]
    assert re.split(" {2,}", row)[:5] == expected
    entry = json.loads(run_cli("models", "gesturenet.hands", "--json").out)
    assert entry["name"] == "HandNet.gestures"
    assert "No pretrained weights match ['vit*']" in run_cli("models", "vit*", status=1).err


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_entry_matches_its_file_and_card(name):
    entry, path = BUNDLED[name], PRETRAINED_CONFIGS[name].source
    with zipfile.ZipFile(path) as archive:
        layers = json.loads(archive.read("config.json"))["config"]["layers"]
    inputs = [layer["config"] for layer in layers if layer["class_name"] == "InputLayer"]
    assert entry.inputs == {x["name"]: tuple(x["batch_shape"][1:]) for x in inputs}
    assert entry.classes == len(layers[-1]["config"]["class_names"])
    assert entry.size_bytes == path.stat().st_size

    card_path = ROOT / "applications" / f"{name.lower().replace('.', '/')}.md"
    card, report = card_path.read_text(), json.loads(card_path.with_suffix(".json").read_bytes())
    assert f"The license is {entry.license}." in card
    synthetic, *real = entry.scores
    assert synthetic == Score("synthetic", round(report["accuracy"], 3), report["samples"])
    for score in real:
        assert (score.accuracy, score.samples) in list_validation_scores(card)


def list_validation_scores(card):
    """Returns (accuracy, clips) for each cell of the `val` column, or for the whole column."""
    if match := re.search(r"`val`, (\d+) each", card):
        count, percentages = int(match[1]), re.findall(r"(\d+)% \|$", card, re.MULTILINE)
        total = count * len(percentages)
        return [(round(sum(round(int(x) * count / 100) for x in percentages) / total, 3), total)]
    cells = re.findall(r"([\d.]+)% of (\d+) \|$", card, re.MULTILINE)
    return [(round(float(percentage) / 100, 3), int(count)) for percentage, count in cells]


@pytest.mark.parametrize("name", DOWNLOADED)
def test_downloaded_entry_matches_its_file(name, timm_file):
    from safetensors import safe_open

    entry, network = DOWNLOADED[name], name.partition(".")[0]
    assert entry.source == PRETRAINED_CONFIGS[name].source.repo
    assert entry.inputs == {"rgb": kg.applications.get(network).network.clip.shape("rgb")}
    path = timm_file(network)
    assert entry.size_bytes == path.stat().st_size
    with safe_open(path, "numpy") as file:
        (key,) = {"fc.bias", "classifier.bias", "classif.bias"}.intersection(file.keys())
        assert file.get_tensor(key).shape == (entry.classes,)
