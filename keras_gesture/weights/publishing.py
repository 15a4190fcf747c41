"""Models to the Hugging Face Hub."""

import json
import tempfile
from pathlib import Path
from typing import Any

import keras

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.metadata import ModelMetadata
from keras_gesture.utils.logging import logger
from keras_gesture.weights.hub import HubFile, parse_hub_address, translate_hub_errors
from keras_gesture.weights.model_card import is_unedited, write_card
from keras_gesture.weights.serialization import (
    CONFIG,
    MODEL_FILES,
    load_model,
    reserve_space,
    strip_optimizer,
)
from keras_gesture.weights.state_dict import WeightsError

_CARD = "README.md"


def parse_push_address(repo_id: str) -> str:
    repo, revision = parse_hub_address(repo_id)
    if revision:
        raise WeightsError(f"A push goes to the main branch, so give no revision: {repo_id}")
    return repo


def _anonymize_config(path: Path) -> None:
    def anonymize(config: dict[str, Any]) -> dict[str, Any]:
        if "lineage" in config:
            metadata = ModelMetadata.from_lineage(ClipSpec(), config["lineage"])
            config["lineage"] = metadata.anonymize().to_lineage()
        return config

    path.write_text(json.dumps(json.loads(path.read_bytes(), object_hook=anonymize)))


def push_to_hub(
    model: keras.Model,
    repo_id: str,
    *,
    private: bool | None = None,
    license: str | None = None,
    report: Any = None,
    dataset: str = "an unnamed set",
    notes: str = "",
    message: str = "Upload the model",
    token: str | bool | None = None,
) -> str:
    """Uploads a model and its card in one commit, and gives that commit's `hf://` address.

    A card that was edited, or that we did not write, is kept.

    Args:
        repo_id: `"owner/repo"`. It is created if need be.
        private: False allows a public upload: it makes a new repository public, and is required
            to push to an existing public one. An existing repository keeps its visibility.
        license: A Hub licence identifier, such as `"apache-2.0"`.
        report: From `kg.evaluate`, or its `to_dict()`, for the card.
        dataset: What to call the videos that `report` is of.
        notes: Markdown of your own, for the top of the card.
        token: By default, that of `hf auth login` or HF_TOKEN.

    Example:

    >>> kg.push_to_hub(model, "you/gestures", report=kg.evaluate(model, "val"))  # doctest: +SKIP
    """
    from huggingface_hub import CommitOperationAdd, HfApi

    repo = parse_push_address(repo_id)
    card = write_card(model, repo, license, report, dataset, notes)
    api = HfApi(token=token, library_name="keras_gesture")
    with tempfile.TemporaryDirectory() as folder:
        reserve_space(Path(folder, CONFIG), model.weights)
        strip_optimizer(model).save(folder, zipped=False)
        _anonymize_config(Path(folder, CONFIG))
        load_model(folder, model.name)  # What nobody could load is not worth publishing.
        files = [CommitOperationAdd(name, Path(folder, name)) for name in MODEL_FILES]
        with translate_hub_errors(f"Could not push to hf://{repo}", "Check the network."):
            api.create_repo(repo, private=private is not False, exist_ok=True)
            state = api.model_info(repo)
            if private is not False and not state.private:
                raise WeightsError(
                    f"hf://{repo} exists and is public, so nothing was pushed. To publish the "
                    "model, pass `private=False` (--public)."
                )
            if _keeps_card(repo, state, token):
                logger.info("The card was edited, so it is kept. See that it still fits the model.")
            else:
                files.append(CommitOperationAdd(_CARD, card.encode()))
            commit = api.create_commit(repo, files, commit_message=message, parent_commit=state.sha)
    logger.info(f"Pushed to hf://{repo}, which is {'private' if state.private else 'public'}.")
    return f"hf://{repo}@{commit.oid}"


def _keeps_card(repo: str, state: Any, token: str | bool | None) -> bool:
    if _CARD not in (file.rfilename for file in state.siblings or ()):
        return False
    card = HubFile(repo, _CARD, state.sha).fetch(token=token).read_text("utf-8", "replace")
    return not is_unedited(card)
