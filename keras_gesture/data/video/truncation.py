"""Detects truncated video files, such as those left by an interrupted copy.

FFmpeg reads most of them without an error, and frame counts in headers are unreliable. The byte
sizes that containers declare are exact.
"""

import os
from typing import BinaryIO


def is_truncated(file: BinaryIO) -> bool:
    size = file.seek(0, os.SEEK_END)
    header = _read_at(file, 0, 8)
    if header[:4] == b"RIFF":  # AVI. A non-seekable writer sets the size to 0xFFFFFFFF.
        return size < int.from_bytes(header[4:], "little") + 8 < 2**32
    if header[4:] in (b"ftyp", b"moov", b"mdat", b"wide"):
        return _is_mp4_truncated(file, size)
    if header[:4] == b"\x1a\x45\xdf\xa3":
        return _is_matroska_truncated(file, size)
    return header[:4] == b"GIF8" and b"\x00;" not in _read_at(file, max(size - 64, 0), 64)


def _read_at(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _is_mp4_truncated(file: BinaryIO, size: int) -> bool:
    offset = 0
    while len(box := _read_at(file, offset, 16)) >= 8:
        length = int.from_bytes(box[:4], "big")
        length = int.from_bytes(box[8:], "big") if length == 1 else length
        if length < 8:  # The box extends to the end of the file.
            return False
        offset += length
        if offset > size:  # Some phones append trailing data that is not a box.
            return box[4:8] in (b"moov", b"moof", b"mdat")
    return False


def _is_matroska_truncated(file: BinaryIO, size: int) -> bool:
    offset = 0
    for _ in ("header", "segment"):
        field = _read_at(file, offset + 4, 8)
        if not field or not field[0]:
            return not field
        width = 9 - field[0].bit_length()
        unknown_size = (1 << 7 * width) - 1  # Written by streaming muxers, such as browsers.
        length = int.from_bytes(field[:width], "big") & unknown_size
        if length == unknown_size:
            return False
        offset += 4 + width + length
    return offset > size
