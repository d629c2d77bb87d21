"""From frame scores to metrics. Nothing here needs a model, PyTorch or Lightning."""
