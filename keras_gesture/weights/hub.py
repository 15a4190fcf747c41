"""Files and models from the Hugging Face Hub."""

import dataclasses
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_gesture.utils.filesystem import atomic_path, get_cache_directory
from keras_gesture.utils.types import StrPath
from keras_gesture.weights.serialization import MODEL_FILES, load_model
from keras_gesture.weights.state_dict import WeightsError

_LOGIN_HINT = "If it is private, log in with `hf auth login` or set HF_TOKEN."
# Keyed by the name of the client's exception class, or else by the HTTP status code.
_HINTS = {
    "RevisionNotFoundError": "There is no such revision.",
    "RemoteEntryNotFoundError": "The repository contains no Keras model. Pickles are never loaded.",
    401: f"The repository does not exist, or the token is not accepted. {_LOGIN_HINT}",
    403: "The token lacks permission for this operation.",
    404: f"The repository does not exist. {_LOGIN_HINT}",
    429: "The Hub's rate limit was exceeded. Wait a few minutes, or log in for a higher limit.",
}
_OFFLINE_HINT = (
    "Connect to the network once, or copy a Hugging Face cache (HF_HOME) that has the file. To "
    "skip the download, pass `weights=None` (--weights none)."
)
_NETWORK_PACKAGES = ("httpx", "httpcore", "requests", "urllib3", "hf_xet")
_MAX_TIMEOUT_SECONDS = 24 * 3600


class UnavailableError(WeightsError):
    """The Hub is unreachable or rejected the request, and the file is not cached."""


def _is_network_error(error: BaseException) -> bool:
    modules = (cls.__module__ for cls in type(error).__mro__)
    return (
        isinstance(error, ConnectionError | TimeoutError)
        or type(error).__name__ == "LocalEntryNotFoundError"
        or any(module.startswith(_NETWORK_PACKAGES) for module in modules)
    )


@contextmanager
def translate_hub_errors(summary: str, network_hint: str = "") -> Iterator[None]:
    """Reraises errors of the Hub client and its HTTP library as `WeightsError`, with a hint.

    Args:
        summary: The first sentence of the message.
        network_hint: The hint for connection and server errors.

    Raises:
        UnavailableError: For a network or HTTP error.
        WeightsError: For any other error.
    """
    from huggingface_hub import constants

    # These override any argument, and a very large value overflows the socket timeout.
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _MAX_TIMEOUT_SECONDS))
    try:
        yield
    except WeightsError:
        raise
    except Exception as error:
        causes: list[Any] = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        responses = (getattr(cause, "response", None) for cause in causes)
        status = next((response.status_code for response in responses if response is not None), 0)
        is_remote = bool(status) or any(map(_is_network_error, causes))
        hint = _HINTS.get(type(error).__name__) or _HINTS.get(status)
        detail = " ".join(str(error).split())[:2000]
        if hint:  # The lines after the first are the client's own hints.
            detail = str(error).strip().partition("\n")[0]
            detail += f" {getattr(error, 'server_message', None) or ''}".rstrip()
        elif is_remote and not 400 <= status < 500:
            hint = network_hint
        message = f"{summary}. {hint or ''}".rstrip() + f"\n({detail})"
        raise (UnavailableError if is_remote else WeightsError)(message) from error


def parse_hub_address(address: str) -> tuple[str, str | None]:
    """Returns the repository and revision of `hf://owner/repo@revision`. `hf://` is optional."""
    if not (match := re.fullmatch(r"(?:hf://)?([\w.-]+/[\w.-]+)/?(?:@(.+))?", address)):
        raise WeightsError(f"A Hub address must be hf://owner/repo[@revision]. Received: {address}")
    return match[1], match[2]


def _get_blob_path(path: Path) -> Path:
    """Follows one symlink to the repository's blob. With Xet, that links to a shared store."""
    return path.parent / path.readlink() if path.is_symlink() else path


@dataclasses.dataclass(frozen=True)
class HubFile:
    """A file in a Hub model repository. If `sha256` is set, the content must match it."""

    repo: str
    filename: str
    revision: str | None = None
    sha256: str | None = None

    def __str__(self) -> str:
        return f"hf://{self.repo}" + (f"@{self.revision}" if self.revision else "")

    def fetch(self, **options: Any) -> Path:
        """Returns the file's path in the Hub cache, downloading it if necessary.

        A file with the wrong checksum is downloaded once more, since the cache may be corrupt.
        `options` are passed to `hf_hub_download`.
        """
        from huggingface_hub import hf_hub_download

        options |= {"revision": self.revision, "library_name": "keras_gesture"}
        download = partial(hf_hub_download, self.repo, self.filename, **options)
        name = f"{self.filename} from {self}"
        for is_retry in (False, True):
            try:
                with translate_hub_errors(f"Could not download {name}", _OFFLINE_HINT):
                    path = Path(str(download(force_download=is_retry)))
                    if self._verify_checksum(path, options):
                        return path
                    _get_blob_path(path).unlink()
            except WeightsError as error:
                if is_retry:
                    raise WeightsError(f"{name} had the wrong checksum. {error}") from error
                raise
        raise WeightsError(
            f"{name} has the wrong checksum. Check HF_ENDPOINT and any proxy, which may be serving "
            "another file."
        )

    def _get_etag(self, path: Path, options: dict[str, Any]) -> str:
        """Returns the ETag of a cached file, which is its SHA-256 if it is stored in LFS.

        The ETag is the name of the symlink's target. In a cache without symlinks, as on Windows,
        it is requested once and stored in this package's cache directory.
        """
        import huggingface_hub

        if path.is_symlink():
            return _get_blob_path(path).name
        commit = path.parent.name
        etag_path = get_cache_directory() / "etags" / commit / f"{self.filename}.txt"
        if etag_path.is_file():
            return etag_path.read_text()
        if options.get("local_files_only") or huggingface_hub.constants.HF_HUB_OFFLINE:
            return ""
        url = huggingface_hub.hf_hub_url(self.repo, self.filename, revision=commit)
        # The default of `timeout` is bound at import, before `translate_hub_errors` limits it.
        timeout = huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
        etag = huggingface_hub.get_hf_file_metadata(url, options.get("token"), timeout).etag or ""
        with suppress(OSError), atomic_path(etag_path) as temporary_path:
            temporary_path.write_text(etag)
        return etag

    def _verify_checksum(self, path: Path, options: dict[str, Any]) -> bool:
        expected = self.sha256 or self._get_etag(path, options)
        if not re.fullmatch("[0-9a-f]{64}", expected):
            return True
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == expected


def load_from_hub(
    address: str,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: StrPath | None = None,
    local_files_only: bool = False,
) -> keras.Model:
    """Loads a model from the Hub. Only the files in `MODEL_FILES` are downloaded."""
    repo, pinned = parse_hub_address(address)
    if revision and pinned and revision != pinned:
        raise WeightsError(f"`revision` must match that of {address}. Received: {revision=}")
    revision = revision or pinned
    options = {"token": token, "cache_dir": cache_dir, "local_files_only": local_files_only}
    for filename in MODEL_FILES:
        directory = HubFile(repo, filename, revision).fetch(**options).parent
        revision = directory.name  # The commit hash, so that all files come from one commit.
    return load_model(directory, address)
