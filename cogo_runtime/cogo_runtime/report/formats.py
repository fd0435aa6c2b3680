"""A report in each of its formats."""

import csv
import io
import json
from collections.abc import Callable
from dataclasses import astuple, fields

from cogo_engine.errors import CogoError
from cogo_engine.text import spreadsheet_text
from cogo_runtime.report.latex import render_latex
from cogo_runtime.report.page import render_page
from cogo_runtime.report.results import Cell, Report
from cogo_runtime.report.text import render_markdown, render_table


def render(report: Report, format: str) -> str:
    if format.lower() not in FORMATS:
        raise CogoError(f"Unknown format '{format}'. Choose from {', '.join(FORMATS)}.")
    return FORMATS[format.lower()](report)


def _json(report: Report) -> str:
    return json.dumps(report.to_dict(), indent=2) + "\n"


def _csv(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.name for field in fields(Cell))
    for cell in report.cells:
        writer.writerow(spreadsheet_text(v) if isinstance(v, str) else v for v in astuple(cell))
    return text.getvalue()


FORMATS: dict[str, Callable[[Report], str]] = {
    "table": render_table,
    "json": _json,
    "csv": _csv,
    "markdown": render_markdown,
    "latex": render_latex,
    "html": render_page,
}
