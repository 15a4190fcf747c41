"""Finds a font for a label in any script."""

import functools
from collections.abc import Iterator


@functools.cache
def _get_code_points(font_path: str) -> frozenset[int]:
    from matplotlib import ft2font

    try:
        return frozenset(ft2font.FT2Font(font_path).get_charmap())
    except (RuntimeError, OSError):  # A damaged or bitmap-only font.
        return frozenset()


def _list_fonts() -> Iterator[str]:
    """Yields Matplotlib's bundled font, then the system fonts, regular styles first."""
    from matplotlib import font_manager, get_data_path

    yield f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf"
    paths = (path for path in font_manager.findSystemFonts() if "LastResort" not in path)
    yield from sorted(paths, key=lambda path: ("Regular" not in path, len(path), path))


@functools.lru_cache(1024)
def select_font(text: str) -> tuple[str, str]:
    """Returns the path of a font that has all glyphs of `text`, and the text to draw.

    Without such a font, missing characters become their code points, so that labels still differ.
    """
    required = {ord(char) for char in text if char != "\n"}
    if path := next((path for path in _list_fonts() if required <= _get_code_points(path)), None):
        return path, text
    path = next(_list_fonts())
    missing = required - _get_code_points(path)
    return path, text.translate({code: f"<{code:04X}>" for code in missing})
