"""A report as booktabs tables, to paste into a paper."""

import re
from collections.abc import Callable, Iterator
from itertools import groupby

from cogo_runtime.report import layout, wording
from cogo_runtime.report.cells import Column, Row
from cogo_runtime.report.comparisons import Group
from cogo_runtime.report.privacy import path_hider
from cogo_runtime.report.results import Report
from cogo_runtime.report.wording import percent

_Escape = Callable[[str], str]

# A float cannot break across pages, so long tables are cut into several.
_MATRIX_ROWS, _PUBLISHED_ROWS = 12, 32
_UPRIGHT_COLUMNS = 5
_DAGGER = "\N{DAGGER}"
_MACROS = r"""% Needs \usepackage{booktabs,graphicx}.
% To hide the intervals, put \newcommand{\cogointervals}[1]{} in the preamble.
\providecommand{\cogointervals}[1]{#1}
\providecommand{\cogorate}[3]{\begin{tabular}[t]{@{}c@{}}%
  #1\cogointervals{\\[-0.7ex]\scriptsize #2--#3\\[0.5ex]}\end{tabular}}"""
_SYMBOLS = (
    {character: f"\\{character}" for character in "#$%&_{}"}
    # In braces, since after a row's end these would be read as its arguments.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        _DAGGER: r"\textsuperscript{\dag}",
    }
)
# What pdfLaTeX can set in its default font encoding.
_SETTABLE = re.compile(r"[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")


def render_latex(report: Report) -> str:
    hide = path_hider(report.run)

    def text(value: str) -> str:
        return _escape(hide(value))

    # Every table carries the notes, because each may be pasted on its own.
    notes = " ".join(map(text, report.notes))
    tables = [*_matrices(report, text, notes), *_published(report, text, notes)]
    return "\n\n".join([_MACROS, *(tables or [notes])]) + "\n"


def _escape(text: str) -> str:
    escaped = "".join(map(_character, wording.printable(text)))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # doubled, these would join into one sign


def _character(character: str) -> str:
    if character in _SYMBOLS or _SETTABLE.match(character):
        return _SYMBOLS.get(character, character)
    # pdfLaTeX would stop at it, so only the Unicode engines are given the character itself.
    return rf"{{\ifdefined\Umathchar {character}\else[U+{ord(character):04X}]\fi}}"


def _matrices(report: Report, text: _Escape, notes: str) -> Iterator[str]:
    targets, means = layout.target_columns(report), layout.mean_columns(report)
    columns = targets + means
    turned = len(columns) > _UPRIGHT_COLUMNS
    headers = ["Attack", "Passes", *(_header(column, text, turned) for column in columns)]
    caption = (
        text(wording.rate_meaning(report.targeted))
        + f" In percent, on {report.run.data.images:,} images"
        + r"\cogointervals{, above its 95\% interval}. "
        + text(
            f"Bold: {wording.BEST}. {_DAGGER}White-box, and left out of the means. "
            "Passes: gradient passes for each image."
        )
    )
    for number, rows in enumerate(_pages(report.groups)):
        body = []
        for _, block in groupby(rows, lambda pair: id(pair[0])):
            lines = list(block)
            group = lines[0][0]
            title = rf"Surrogate {text(group.surrogate)}, $\epsilon = {group.levels}/255$"
            body += [
                r"\midrule",
                _line([rf"\multicolumn{{{len(headers)}}}{{l}}{{\emph{{{title}}}}}"]),
            ]
            for _, row in lines:
                squares = (_square(layout.square(group, row, column)) for column in columns)
                passes = str(row.images.gradient_passes)
                body.append(_line([text(row.images.attack), passes, *squares]))
        alignment = "lr" + "c" * len(columns)
        yield _table(caption, number, alignment, headers, body, notes)


def _pages(groups: list[Group]) -> list[list[tuple[Group, Row]]]:
    """A group is split only if it is too long for a table of its own."""
    pages: list[list[tuple[Group, Row]]] = []
    for group in groups:
        for start in range(0, len(group.rows), _MATRIX_ROWS):
            rows = [(group, row) for row in group.rows[start : start + _MATRIX_ROWS]]
            if not pages or len(pages[-1]) + len(rows) > _MATRIX_ROWS:
                pages.append([])
            pages[-1] += rows
    return pages


def _header(column: Column, text: _Escape, turned: bool) -> str:
    name = text(wording.column_name(column))
    # A timm name's tag goes on a line of its own.
    if tagged := re.fullmatch(r"([\w\\]+)(\.[\w\\-]{4,})", name):
        name = rf"\shortstack[{'l' if turned else 'c'}]{{{tagged[1]}\\\scriptsize {tagged[2]}}}"
    return rf"\rotatebox{{90}}{{{name}}}" if turned else name


def _square(square: layout.Square) -> str:
    if square.rate is None:
        return "n/a"
    value, low, high = map(percent, square.rate)
    value = rf"\textbf{{{value}}}" if square.best else value
    mark = rf"\rlap{{{_escape(_DAGGER)}}}" if square.white_box else ""
    return rf"\cogorate{{{value}{mark}}}{{{low}}}{{{high}}}"


def _published(report: Report, text: _Escape, notes: str) -> Iterator[str]:
    for table in layout.published_tables(report, _DAGGER):
        caption = text(
            f"Beside the paper's {table.title}. {wording.PUBLISHED} "
            f"{_DAGGER} means {wording.UNLIKE}."
        )
        headers = ["Surrogate", "", *map(text, table.columns)]
        alignment = "ll" + "r" * len(table.columns)
        for start in range(0, len(table.rows), _PUBLISHED_ROWS):
            body = []
            for _, rows in groupby(table.rows[start : start + _PUBLISHED_ROWS], lambda r: r[0]):
                body += [r"\midrule", *(_line(list(map(text, row))) for row in rows)]
            yield _table(caption, start, alignment, headers, body, notes)


def _line(values: list[str]) -> str:
    return " & ".join(values) + r" \\"


def _table(
    caption: str, part: int, alignment: str, headers: list[str], body: list[str], notes: str
) -> str:
    lines = [
        r"\begin{table*}[tp]",
        r"\centering\small\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{'(Continued.) ' if part else ''}{caption}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _line(headers),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    if notes:
        lines.append(rf"\par\smallskip{{\footnotesize\raggedright {notes}\par}}")
    return "\n".join([*lines, r"\end{table*}"])
