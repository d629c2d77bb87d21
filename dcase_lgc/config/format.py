"""The version of what checkpoints and run folders hold."""

from pathlib import Path

from dcase_lgc.errors import UserError

FORMAT = 2


def require_known_format(found: object, path: Path) -> None:
    if not isinstance(found, int):
        raise UserError(f"{path}: not written by dcase-lgc; it has no format version.")
    if found > FORMAT:
        raise UserError(
            f"{path} has format {found}, but this dcase-lgc reads up to format {FORMAT}. Upgrade dcase-lgc."
        )
