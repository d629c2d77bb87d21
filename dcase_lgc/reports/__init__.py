"""Comparisons, pictures and challenge packages."""
