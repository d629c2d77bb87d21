"""A table of text, and its forms. In each of them a user's names stay text."""

import re
import sys
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from dcase_lgc.data.tables import format_table
from dcase_lgc.files import plain

_NUMBER = re.compile(r"[-+]?([\d.]+(e[-+]?\d+)?|inf)")
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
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
    **{sign: rf"$\{name}$" for sign, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True)},
}
_NATIVE = "ßæÆœŒøØłŁ–—‘’“”…×°µ"


@dataclass(frozen=True)
class Table:
    """Cells of text, to print or to return as Markdown, CSV or LaTeX.

    >>> Table("Measured", ["System", "PSDS1"], [["lgc", "0.392"]]).print()
    """

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    bold: set[tuple[int, int]] = field(default_factory=set)
    """The row and the column of each cell that stands out."""

    def _body[Cell](self, plain: Callable[[str], Cell], bold: Callable[[str], Cell]) -> list[list[Cell]]:
        return [
            [(bold if (row, column) in self.bold else plain)(text) for column, text in enumerate(cells)]
            for row, cells in enumerate(self.rows)
        ]

    def print(self) -> None:
        table = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for heading in self.header:
            table.add_column(Text(heading), overflow="fold")
        for row in self._body(Text, lambda text: Text(text, "bold")):
            table.add_row(*row)
        console = Console(width=None if sys.stdout.isatty() else 1000)
        console.print(Text(self.title, "bold"), table, *map(Text, self.notes), "", sep="\n")

    def as_markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(text))

        rows = self._body(escape, lambda text: f"**{escape(text)}**")
        lines = [list(map(escape, self.header)), ["---"] * len(self.header), *rows]
        body = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        return "\n\n".join([f"### {escape(self.title)}", body, *map(escape, self.notes)]) + "\n"

    def as_csv(self, delimiter: str = ",") -> str:
        def defuse(text: str) -> str:
            """A spreadsheet would run such a cell as a formula."""
            is_number = _NUMBER.fullmatch(text)
            return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text

        return format_table((map(defuse, row) for row in [self.header, *self.rows]), delimiter)

    def as_latex(self) -> str:
        def escape(text: str) -> str:
            text = text.replace("-", "\N{MINUS SIGN}") if _NUMBER.fullmatch(text) else text
            return "".join(map(_latex_sign, plain(_one_line(text))))

        rows = self._body(escape, lambda text: rf"\textbf{{{escape(text)}}}")
        head, *body = (" & ".join(row) + r" \\" for row in [list(map(escape, self.header)), *rows])
        return "\n".join([
            r"\begin{table*}", r"\centering", rf"\caption{{{escape(' '.join([self.title + '.', *self.notes]))}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}", r"\hline", head, r"\hline", *body, r"\hline",
            r"\end{tabular}", r"\end{table*}", "",
        ])  # fmt: skip


def _latex_sign(sign: str) -> str:
    """As pdfLaTeX sets it with no package. What it has no glyph for is left to XeLaTeX and LuaLaTeX."""
    if sign in _LATEX or not sign.isprintable():
        return _LATEX.get(sign, " ")
    parts = unicodedata.normalize("NFD", sign)
    if sign in _NATIVE or (parts[0].isascii() and sign < "\u017f" and "\N{COMBINING OGONEK}" not in parts):
        return sign
    return rf"{{\ifdefined\Umathchar {sign}\else U+{ord(sign):04X}\fi}}"


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
