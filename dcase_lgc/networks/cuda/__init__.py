"""Speed-ups for a GPU: parts of a network, compiled and replayed as CUDA graphs."""
