"""Explicit downloads. No other function in the data package opens a URL."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from urllib.request import urlopen

_TIMEOUT_SECONDS = 30
MAX_BYTES = 8 * 2**30


@contextmanager
def download(url: str) -> Iterator[Path]:
    """Downloads a video to a temporary file, which is deleted when the context exits.

    The other functions in `kg.data` treat every string as a local path, even if it is a URL.

    Args:
        url: An `http` or `https` URL.

    Yields:
        The path of the temporary file.

    Raises:
        ValueError: If `url` has another scheme.
        OSError: If the download fails, stalls for 30 seconds, or exceeds 8 GB.

    Example:

    >>> with kg.data.download("https://example.org/wave.mp4") as path:  # doctest: +SKIP
    ...     kg.predict(model, path)
    """
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ValueError(f"`url` must use http or https. Received: url={url!r}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "download" + PurePosixPath(parts.path).suffix)
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
                while file.tell() + (response.length or 0) <= MAX_BYTES:
                    if not file.write(response.read(2**20)):
                        break
                else:
                    raise OSError(f"it exceeds the limit of {MAX_BYTES // 2**30} GB")
                if response.length:
                    raise OSError("the connection closed early")
        except (OSError, HTTPException) as error:
            raise OSError(f"{url}: the download failed: {error}") from error
        yield path
