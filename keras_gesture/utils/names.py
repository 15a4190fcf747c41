"""Normalization of labels and people's names."""

import re
import unicodedata


def normalize_label(text: str) -> str:
    """Strips whitespace and normalizes to NFC, since macOS file names are decomposed."""
    return unicodedata.normalize("NFC", text.strip())


def normalize_name(name: str) -> str:
    """Returns a key that ignores case, width, invisible characters, separators and final dots."""
    text = unicodedata.normalize("NFKC", name).casefold()
    text = re.sub(r"_|(?<=[^\W\d])-(?=[^\W\d])", " ", text)
    visible = "".join(char for char in text if char.isprintable() or char.isspace())
    return " ".join(visible.split()).rstrip(". ")
