"""Renders a `Report` as text, as HTML and as CSV."""

import csv
import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_gesture.inference.problems import Row, format_location
from keras_gesture.utils.logging import format_list

if TYPE_CHECKING:
    from keras_gesture.inference.report import Report

_MAX_TEXT_ROWS, _MAX_HTML_ROWS = 5, 100
_CSV_COLUMNS = "path", "person", "label", "prediction", "score", "start", "end"
_FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # With their full-width forms.


def _format_title(report: "Report") -> str:
    title = f"Accuracy {report.accuracy:.1%} (top-5 {report.top(5):.1%})"
    title += f" on {len(report.labels)} videos"
    return f"{title}, cross-validated" if report.protocol == "cross-validation" else title


def _list_remarks(report: "Report") -> list[str]:
    count = report.abstention_count
    abstentions = f"No gesture was recognized in {count} of the videos." if count else ""
    stream = (
        "Live, on streams spliced from held-out training videos: {levenshtein_accuracy:.1%} "
        "Levenshtein accuracy, {false_events_per_hour:.0f} false events per hour."
    )
    stream = stream.format_map(report.stream) if report.stream else ""
    return [line for line in (abstentions, report.scope, stream, report.note) if line]


def _format_section(title: str, lines: Sequence[str]) -> list[str]:
    return [f"{title}:{format_list(lines, _MAX_TEXT_ROWS)}"] if lines else []


def format_problems(problems: Iterable[Row]) -> list[str]:
    """Returns the text section that lists the first `problems`, or nothing if there are none."""
    return _format_section("Problems", [f"{format_location(x)}: {x['message']}" for x in problems])


def format_text(report: "Report") -> str:
    """Returns the accuracy by class and by person, and the first suspects and problems."""
    names = report.class_names
    width, lines = max(map(len, names)), [_format_title(report)]
    for index, (name, row) in enumerate(zip(names, report.confusion, strict=True)):
        if support := row.sum():
            lines.append(f"  {name:<{width}}  {row[index] / support:6.1%} of {support}")
            row[index] = 0
            if row.any():
                lines[-1] += f"  most often misclassified as {names[row.argmax()]}"
    lines += _list_remarks(report)
    people = sorted(report.per_person.items(), key=lambda item: item[1]["accuracy"])
    lines += _format_section(
        "Accuracy by person, lowest first",
        [f"{name}: {x['accuracy']:.1%} of {x['samples']}" for name, x in people],
    )
    lines += _format_section(
        f"Check the labels of these {'training ' * bool(report.cross_validation)}videos",
        [
            f"{format_location(x)}: {x['label']}, predicted {x['predicted']} ({x['score']:.0%})"
            for x in report.suspects
        ],
    )
    return "\n".join(lines + format_problems(report.problems))


def _format_html_row(tag: str, values: Iterable[Any]) -> str:
    texts = (f"{x:.1%}" if isinstance(x, float) else "" if x is None else str(x) for x in values)
    # The class `tex2jax_ignore` on the root keeps MathJax from parsing dollar signs in the cells.
    return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"


def _format_html_table(title: str, columns: Sequence[str], rows: Sequence[Mapping]) -> str:
    if not rows:
        return ""
    if len(rows) > _MAX_HTML_ROWS:
        title += f" (first {_MAX_HTML_ROWS} of {len(rows)})"
    body = "".join(
        _format_html_row("td", (format_location(row) if x == "path" else row[x] for x in columns))
        for row in map(dict, rows[:_MAX_HTML_ROWS])
    )
    return f"<table><caption>{title}</caption>{_format_html_row('th', columns)}{body}</table>"


def format_html(report: "Report") -> str:
    """Returns an HTML fragment of tables, in which all names are escaped."""
    classes = [{"class": name} | metrics for name, metrics in report.per_class.items()]
    people = [{"person": name} | metrics for name, metrics in report.per_person.items()]
    suspects = report.suspects if report.cross_validation else []  # Otherwise they are the errors.
    tables = (
        ("Classes", ("class", "samples", "precision", "recall", "f1"), classes),
        ("People", ("person", "samples", "accuracy"), people),
        ("Errors, most confident first", _CSV_COLUMNS[:5], report.errors),
        ("Suspects in the training set", ("path", "label", "predicted", "score"), suspects),
        ("Problems", ("path", "message"), report.problems),
    )
    parts = [f"<p><b>{_format_title(report)}</b></p>"]
    parts += [f"<p>{html.escape(line)}</p>" for line in _list_remarks(report)]
    parts += [_format_html_table(*table) for table in tables]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _escape_formula(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value


def write_csv(rows: Iterable[Row], path: Path) -> None:
    """Writes `Report.rows`. The byte order mark makes Excel decode the file as UTF-8."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_STRINGS)
        writer.writerow(_CSV_COLUMNS)
        writer.writerows([_escape_formula(row.get(x)) for x in _CSV_COLUMNS] for row in rows)
