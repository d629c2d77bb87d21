"""Pretrained encoders: the contract, one adapter for each family, and finding a model's files."""

from dcase_lgc.features.encoders.contract import Encoder

__all__ = ["Encoder"]
