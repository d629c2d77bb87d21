"""Checkpoints, and running them on audio. Nothing here imports Lightning, unless a checkout does."""
