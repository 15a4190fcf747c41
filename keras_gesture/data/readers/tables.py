"""Reads delimited text files, and CSV files of labeled samples."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from keras_gesture.data.catalog import Catalog, Sample, sort_class_names
from keras_gesture.data.readers.directories import ModalityFileResolver
from keras_gesture.modalities import CHANNELS
from keras_gesture.utils.names import normalize_label

_DELIMITERS = ",;\t|"
_MAX_HEADER_SEARCH_ROWS = 20
MAX_BYTES = 256 * 2**20
_PERSON_COLUMN = re.compile(
    r"(person|subject|subj|signer|participant|performer|actor|user|volunteer)s?"
    r"[\W_]*(u?id|idx|index|name|no|num|number|code)?"
)
# Nonstandard names of start and end columns. Their unit is unknown, so they are rejected.
_START_COLUMN = re.compile(r"start|begin|onset|\bfrom|^first|^(in|t0|t_?min|s_?frame|offset)$")
_END_COLUMN = re.compile(
    r"end(?!er)|stop|offset|finish|dur|^last(?!.?name)|^(to|out|t1|t_?max|e_?frame|length)\b"
)


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path}: the file exceeds the limit of {MAX_BYTES // 2**20} MB.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f'{path}: it is not UTF-8 text. Save tables as "CSV UTF-8".') from error


def read_rows(
    path: Path, delimiter: str, text: str | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Yields ("<path>, line <number>", stripped cells) for each non-empty row."""
    lines = io.StringIO(read_text(path) if text is None else text)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{path}, line {reader.line_num}", cells
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}.") from error


def _is_path_column(column: str, modalities: Sequence[str]) -> bool:
    return column in ("path", *modalities) or column in CHANNELS


def _find_header(path: Path, text: str, modalities: Sequence[str]) -> tuple[str, list[str], int]:
    """Returns the delimiter, the column names, and the number of rows before the first sample."""
    for delimiter in _DELIMITERS:
        rows = islice(read_rows(path, delimiter, text), _MAX_HEADER_SEARCH_ROWS)
        for row_count, (location, row) in enumerate(rows, 1):
            columns = [cell.lower() for cell in row]
            if "label" in columns and any(_is_path_column(name, modalities) for name in columns):
                if duplicates := {name for name in columns if name and columns.count(name) > 1}:
                    raise ValueError(f"{location}: duplicate column {duplicates.pop()!r}.")
                return delimiter, columns, row_count
    raise ValueError(
        f"{path}: expected a header row: `path`, `label`, optionally `start`, `end` and `person`."
    )


def _parse_seconds(text: str, location: str, delimiter: str) -> float:
    """Parses times such as "83.5", "83,5", "1:23.5" and "0:01:23.5" as seconds."""
    if delimiter != ";" and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"{location}: the comma in {text!r} is ambiguous. Use a decimal point.")
    if not re.fullmatch(r"(\d+:){0,2}(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d\d?)?", text):
        raise ValueError(f"{location}: {text!r} is not a time. Use seconds: 83.5 or 1:23.5.")
    parts = text.replace(",", ".").split(":")
    return sum(float(part) * 60**n for n, part in enumerate(reversed(parts)))


def _parse_span(cells: dict[str, str], location: str, delimiter: str) -> tuple[float, float] | None:
    if not (cells.get("start") or cells.get("end")):
        return None
    start = _parse_seconds(cells.get("start") or "0", location, delimiter)
    end = _parse_seconds(cells["end"], location, delimiter) if cells.get("end") else float("inf")
    if end <= start:
        raise ValueError(f"{location}: `end` must exceed `start`. Received: {start=:g}, {end=:g}")
    return start, end


def _find_person_column(path: Path, columns: Sequence[str]) -> str:
    names = [name for name in columns if _PERSON_COLUMN.fullmatch(name)]
    if "person" in names or not names:
        return "person"
    if len(names) > 1:
        raise ValueError(f"{path}: the person column is ambiguous: {names}. Name one 'person'.")
    return names[0]


def _check_time_columns(path: Path, columns: Sequence[str]) -> None:
    """Raises for nonstandard time columns. Ignoring them would load whole recordings."""
    if {"start", "end"} <= set(columns):
        return
    starts, ends = (list(filter(regex.search, columns)) for regex in (_START_COLUMN, _END_COLUMN))
    misspelled = [name for name in columns if re.fullmatch(r"(start|end)[\W_].*", name)]
    paired = starts + ends if starts and ends and len({*starts, *ends}) > 1 else []
    if unknown := sorted({*misspelled, *paired}):
        raise ValueError(
            f"{path}: rename the columns {unknown} to 'start' and 'end', or remove them. Times "
            "are in seconds from the start of the file."
        )
    if "start" in columns or "end" in columns:
        raise ValueError(f"{path}: `start` and `end` must be used together. Received: {columns=}")


def read_table(path: Path, modalities: Sequence[str] = ()) -> Catalog:
    """Lists the samples of a CSV file.

    Paths are relative to the file's directory. Columns named after modalities can replace `path`.
    """
    text = read_text(path)
    delimiter, columns, header_row_count = _find_header(path, text, modalities)
    path_columns = [name for name in columns if _is_path_column(name, modalities)]
    if "hands" in path_columns and len(path_columns) > 1 and ".npy" not in text.lower():
        path_columns.remove("hands")  # It holds a count or a side, and not landmark files.
    _check_time_columns(path, columns)
    person_column, resolver = _find_person_column(path, columns), ModalityFileResolver(modalities)
    other_columns = [name for name in columns if name not in (*path_columns, "start", "end")]
    samples: dict[object, tuple[Sample, dict[str, str]]] = {}
    for location, row in list(read_rows(path, delimiter, text))[header_row_count:]:
        cells = dict(zip(columns, row, strict=False))
        if [cell.lower() for cell in row] == columns:  # The header of a concatenated table.
            continue
        if any(row[len(columns) :]):
            raise ValueError(f"{location}: more cells than columns. Quote any {delimiter!r}.")
        paths = {name: cells[name].replace("\\", "/") for name in path_columns if cells.get(name)}
        files = {name: path.parent / relative_path for name, relative_path in paths.items()}
        if not files or not cells.get("label"):
            raise ValueError(f"{location}: the {'label' if files else 'path'} is missing.")
        if "path" in files:
            files = resolver.resolve(files.pop("path")) | files
        label, person = (normalize_label(cells.get(name, "")) for name in ("label", person_column))
        span = _parse_span(cells, location, delimiter)
        sample = Sample(files, label, span, person=person or None)
        other, other_cells = samples.setdefault((frozenset(files.values()), span), (sample, cells))
        differing = [name for name in other_columns if cells.get(name) != other_cells.get(name)]
        if other.label != label or (differing and not span):
            raise ValueError(
                f"{location}: this video is already labeled {other.label!r}, in a row with another "
                f"{differing[0]!r}. To label segments, add the columns `start` and `end`."
            )
    if not samples:
        raise ValueError(f"{path}: it lists no samples.")
    unique_samples = [sample for sample, _ in samples.values()]
    return Catalog(unique_samples, sort_class_names((str(x.label) for x in unique_samples), path))
