"""A table of text, and its forms. In each of them a user's names stay text."""

import re
import sys
from dataclasses import dataclass, field

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from dcase_lgc.data.tables import format_table

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "\N{MINUS SIGN}": "$-$",
}


@dataclass(frozen=True)
class Table:
    """Cells of text, to print or to return as Markdown, CSV or LaTeX.

    >>> Table("Measured", ["System", "PSDS1"], [["lgc", "0.392"]]).print()
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)

    def print(self) -> None:
        table = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for heading in self.header:
            table.add_column(Text(heading), overflow="fold")
        for row in self.rows:
            table.add_row(*map(Text, row))
        console = Console(width=None if sys.stdout.isatty() else 1000)
        console.print(Text(self.title, "bold"), table, *map(Text, self.notes), "", sep="\n")

    def as_markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(text))

        lines = [map(escape, self.header), ["---"] * len(self.header), *(map(escape, row) for row in self.rows)]
        body = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        return "\n\n".join([f"### {escape(self.title)}", body, *map(escape, self.notes)]) + "\n"

    def as_csv(self) -> str:
        def defuse(text: str) -> str:
            """A spreadsheet would run such a cell as a formula."""
            is_number = re.fullmatch(r"[-+]?[\d.]+", text)
            return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text

        return format_table((map(defuse, row) for row in [self.header, *self.rows]), ",")

    def as_latex(self) -> str:
        def escape(text: str) -> str:
            return "".join(_LATEX.get(sign, sign) for sign in _one_line(text))

        head, *body = (" & ".join(map(escape, row)) + r" \\" for row in [self.header, *self.rows])
        return "\n".join([
            r"\begin{table*}", r"\centering", rf"\caption{{{escape(' '.join([self.title + '.', *self.notes]))}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}", r"\hline", head, r"\hline", *body, r"\hline",
            r"\end{tabular}", r"\end{table*}", "",
        ])  # fmt: skip


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
