"""Speed-ups for the CPU."""
