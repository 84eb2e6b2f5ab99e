"""Comparisons, figures, reports and the two reproductions."""
