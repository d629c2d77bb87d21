"""What a network reads: the kinds of input, the front end that makes them, and their cache."""

from dcase_lgc.features.inputs import Input

__all__ = ["Input"]
