"""The real `huggingface_hub` client against a local server."""

import inspect
import json
import threading
import time

import huggingface_hub
import keras
import numpy as np
import pytest
from huggingface_hub import constants

import keras_gesture as kg
from applications import publish
from keras_gesture.cli import main
from keras_gesture.metadata import WeightsOrigin, replace_metadata
from keras_gesture.weights import WeightsError
from keras_gesture.weights.hub import HubFile, UnavailableError
from keras_gesture.weights.pretrained import PRETRAINED_CONFIGS, PretrainedConfig
from tests.helpers import assert_close, build_tiny_model, list_offset_convs, randomize_weights
from tests.weights.fake_hub import TOKEN, FakeHub, FakeRepo

CLIPS = np.random.default_rng(0).integers(0, 256, (2, 4, 16, 16, 3), "uint8")
LABELS = ["wave", "<script>x</script>", "[a](b) | *c*\n# d", "пока"]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with FakeHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_TOKEN_PATH": str(tmp_path / "no-token"),
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
            "HF_HUB_DOWNLOAD_TIMEOUT": constants.DEFAULT_DOWNLOAD_TIMEOUT,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setattr(time, "sleep", lambda _: None)  # Skips the client's retry backoff.
        yield server
        server.shutdown()


@pytest.fixture
def pushed(hub):
    model = build_tiny_model(LABELS)
    randomize_weights(list_offset_convs(model))
    return model, kg.push_to_hub(model, "ann/gestures")


def get_card(hub, repo="ann/gestures"):
    return hub.repos[repo].commits[hub.repos[repo].head]["README.md"].decode()


def test_push_and_load_round_trip(hub, pushed):
    model, address = pushed
    repo = hub.repos["ann/gestures"]
    assert repo.private
    assert len(repo.commits) == 2
    assert address == f"hf://ann/gestures@{repo.head}"
    for load in (kg.applications.load, keras.saving.load_model):
        loaded = load("hf://ann/gestures")
        assert_close(loaded(CLIPS), model(CLIPS), 0)
        assert kg.class_names_of(loaded) == LABELS


def test_load_selects_the_revision(hub, pushed):
    model, address = pushed
    kg.push_to_hub(build_tiny_model(["new", "er"]), "hf://ann/gestures")
    assert kg.class_names_of(kg.applications.load("hf://ann/gestures")) == ["new", "er"]
    assert "## Labels\n\n0. new\n1. er\n" in get_card(hub)
    old = kg.applications.load("hf://ann/gestures", revision=address.partition("@")[2])
    assert_close(old(CLIPS), kg.applications.load(address)(CLIPS), 0)
    assert_close(old(CLIPS), model(CLIPS), 0)


def test_card_has_metadata_and_escaped_labels(hub):
    report = kg.training.Report(LABELS, np.eye(4), np.array([0, 1, 2, 2]))
    model = build_tiny_model(LABELS)
    replace_metadata(model, origins=(WeightsOrigin("ImageNet (hf://timm/resnet18.a1_in1k@abc)"),))
    kg.push_to_hub(
        model, "ann/gestures", license="mit", report=report, dataset="My: set", private=False
    )
    card = huggingface_hub.ModelCard(get_card(hub))
    data = card.data
    assert (data.license, data.library_name, data.base_model) == (
        "mit",
        "keras",
        "timm/resnet18.a1_in1k",
    )
    assert (data.eval_results[0].metric_value, data.eval_results[0].dataset_name) == (
        0.75,
        "My: set",
    )
    assert "75.0%" in card.text
    assert "4 evenly spaced frames" in card.text
    assert not any(markup in card.text for markup in ("<script>", "[a](b)", "\n# d"))
    assert not hub.repos["ann/gestures"].private


def test_edited_card_is_kept_with_a_warning(hub, pushed, caplog):
    edited = get_card(hub).replace("## Labels", "Ann's note.\n\n## Labels")
    hub.repos["ann/gestures"].commit({"README.md": edited.encode()})
    kg.push_to_hub(build_tiny_model(), "ann/gestures")
    assert get_card(hub) == edited
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert any("card was edited" in message for message in warnings)


def test_private_push_to_a_public_repository_raises(hub):
    hub.repos["ann/open"] = FakeRepo(private=False)
    with pytest.raises(WeightsError, match="exists and is public"):
        kg.push_to_hub(build_tiny_model(), "ann/open", private=True)
    assert len(hub.repos["ann/open"].commits) == 1


def test_http_errors_include_a_hint(hub, pushed, monkeypatch):
    with pytest.raises(WeightsError, match=r"hf://ann/other\. The repository does not exist"):
        kg.applications.load("hf://ann/other")
    with pytest.raises(WeightsError, match="no such revision"):
        kg.applications.load("hf://ann/gestures@v2")
    with pytest.raises(WeightsError, match="A Hub address must be"):
        kg.applications.load("hf://gestures")
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(WeightsError, match=r"token is not accepted.*HF_TOKEN"):
        kg.applications.load("hf://ann/gestures")
    with pytest.raises(WeightsError, match=r"Could not push.*HF_TOKEN"):
        kg.push_to_hub(build_tiny_model(), "ann/gestures")
    assert kg.applications.load("hf://ann/gestures", token=TOKEN).output_shape == (None, 4)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("truncated", "Could not download model.weights.h5"),
        ("corrupt", "wrong checksum"),
        ("rate_limited", "rate limit"),
    ],
)
def test_transient_fault_is_retried_and_persistent_fault_leaves_a_valid_cache(
    fault, message, hub, pushed, tmp_path
):
    hub.faults = [fault]
    loaded = kg.applications.load("hf://ann/gestures", cache_dir=tmp_path / "other")
    assert not hub.faults
    assert_close(loaded(CLIPS), pushed[0](CLIPS), 0)
    hub.faults = [fault] * 1000
    with pytest.raises(WeightsError, match=message):
        kg.applications.load("hf://ann/gestures")
    hub.faults = []
    assert_close(kg.applications.load("hf://ann/gestures")(CLIPS), pushed[0](CLIPS), 0)


def test_blob_in_the_shared_store_passes_the_checksum(hub, pushed, tmp_path):
    blob = HubFile("ann/gestures", "model.weights.h5").fetch().resolve()
    blob.symlink_to(blob.rename(tmp_path / ("f" * 64)))  # Xet's hash, which is not the SHA-256.
    hub.faults = ["corrupt"] * 9
    assert_close(kg.applications.load("hf://ann/gestures")(CLIPS), pushed[0](CLIPS), 0)


def test_pinned_checksum_mismatch_raises(hub, pushed):
    with pytest.raises(WeightsError, match="wrong checksum"):
        HubFile("ann/gestures", "config.json", sha256="0" * 64).fetch()


def test_offline_load_requires_a_warm_cache(hub, pushed, monkeypatch):
    with pytest.raises(WeightsError, match="Connect to the network once"):
        kg.applications.load("hf://ann/gestures", local_files_only=True)
    kg.applications.load("hf://ann/gestures")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert_close(kg.applications.load("hf://ann/gestures")(CLIPS), pushed[0](CLIPS), 0)
    assert not hub.requests


def test_lambdas_and_pickles_are_rejected(hub, tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x + 1)])
    model.save(tmp_path / "lambda", zipped=False)
    contents = {"lambda": {p.name: p.read_bytes() for p in (tmp_path / "lambda").glob("*.*")}}
    contents["pickle"] = {"model.pkl": b"cos\ngetcwd\n(tR."}
    for name, files in contents.items():
        hub.repos[f"eve/{name}"] = FakeRepo(private=False)
        hub.repos[f"eve/{name}"].commit(files)
    with pytest.raises(WeightsError, match="contains a Lambda"):
        kg.applications.load("hf://eve/lambda")
    with pytest.raises(WeightsError, match="contains no Keras model"):
        kg.applications.load("hf://eve/pickle")
    assert not any("pkl" in request for request in hub.requests)


def test_commands_and_weights_accept_hub_addresses(hub, strokes, tmp_path, capsys):
    run_directory = tmp_path / "runs/fusion/one"
    model = kg.applications.SqueezeNet3D(
        input_shape=(4, 32, 32, 3), classes=["down", "left", "right", "up"]
    )
    kg.weights.save_model(model, run_directory / "model.keras")
    kg.evaluate(model, strokes).save(run_directory / "center.json")
    assert publish.main(["team", str(run_directory)]) == 0
    assert "on the 12 videos" in get_card(hub, "team/fusion-one")
    assert main(["push", "hf://team/fusion-one", "ann/copy", "--public"]) == 0
    capsys.readouterr()
    assert main(["predict", "hf://ann/copy", str(strokes / "up/01.mp4"), "--json"]) == 0
    assert (
        json.loads(capsys.readouterr().out)["label"]
        == kg.predict(model, strokes / "up/01.mp4")[0][0]
    )
    finetuned = kg.applications.SqueezeNet3D(weights="hf://ann/copy", classes=["a", "b"])
    assert_close(finetuned.get_layer("stem").kernel, model.get_layer("stem").kernel, 0)


def test_bundled_weights_round_trip_through_the_hub(hub, monkeypatch, capsys):
    local = kg.applications.load("gesturenet.depth")
    assert publish.main(["ann", "gesturenet"]) == 0
    addresses = json.loads("{" + capsys.readouterr().out.strip().rstrip(",") + "}")
    assert list(addresses) == kg.applications.list_models("GestureNet", pretrained=True)
    for name, address in addresses.items():
        monkeypatch.setitem(PRETRAINED_CONFIGS, name, PretrainedConfig(address))
    pairs = zip(kg.applications.load("gesturenet.depth").weights, local.weights, strict=True)
    assert all(np.array_equal(*pair) for pair in pairs)
    card = HubFile("ann/gesturenet-depth", "README.md", "main").fetch().read_text()
    assert "only drawn hands" in card
    assert "UTD-MHAD" in card


def test_public_repository_requires_private_false(hub):
    hub.repos["ann/open"] = FakeRepo(private=False)
    with pytest.raises(WeightsError, match="--public"):
        kg.push_to_hub(build_tiny_model(), "ann/open")
    assert len(hub.repos["ann/open"].commits) == 1
    kg.push_to_hub(build_tiny_model(), "ann/open", private=False)
    assert len(hub.repos["ann/open"].commits) == 2


def test_upload_omits_local_file_names_and_training_data_claims(hub, tmp_path):
    kg.applications.load("gesturenet").save(tmp_path / "patient 17.keras")
    model = kg.applications.GestureNet(weights=tmp_path / "patient 17.keras", classes=["a", "b"])
    kg.push_to_hub(model, "ann/gestures")
    repo = hub.repos["ann/gestures"]
    assert not [name for name, data in repo.commits[repo.head].items() if b"patient" in data]
    assert "a local model, which started from pretraining on synthetic hands" in get_card(hub)
    assert "only drawn hands" not in get_card(hub)


def test_card_validation_error_includes_the_server_message(hub):
    with pytest.raises(WeightsError, match='"license" must be one of') as error_info:
        kg.push_to_hub(build_tiny_model(), "ann/gestures", license="invalid")
    assert "network" not in str(error_info.value)


def test_cache_without_symlinks_is_checksummed(hub, pushed, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", True)
    monkeypatch.setattr("keras_gesture.weights.hub.get_cache_directory", lambda: tmp_path / "own")
    hub.faults = ["corrupt"] * 2
    with pytest.raises(WeightsError, match="wrong checksum"):
        kg.applications.load("hf://ann/gestures")
    path = HubFile("ann/gestures", "model.weights.h5").fetch()
    assert not path.is_symlink()
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(WeightsError, match="wrong checksum"):
        kg.applications.load("hf://ann/gestures", local_files_only=True)


@pytest.mark.parametrize("disable_symlinks", [False, True])
def test_very_large_timeout_is_accepted(disable_symlinks, hub, pushed, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", disable_symlinks)
    monkeypatch.setattr("keras_gesture.weights.hub.get_cache_directory", lambda: tmp_path / "own")
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**12)
    # The client copies the variable into this default when it is imported.
    function = inspect.unwrap(huggingface_hub.get_hf_file_metadata)
    token, _, *defaults = function.__defaults__
    monkeypatch.setattr(function, "__defaults__", (token, 10**12, *defaults))
    assert_close(kg.applications.load("hf://ann/gestures")(CLIPS), pushed[0](CLIPS), 0)


def test_local_error_is_not_reported_as_a_network_error(hub, pushed, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(WeightsError, match="Not a directory") as error_info:
        kg.applications.load("hf://ann/gestures", cache_dir=tmp_path / "file")
    assert not isinstance(error_info.value, UnavailableError)
    assert "network" not in str(error_info.value)
