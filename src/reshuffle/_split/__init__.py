"""This package splits rows, for a reported score, the folds of a path and early stopping.

It depends on what the rows hold and on a seed, never on their order or on where they are kept.
"""

from reshuffle._split.dealing import Marks, Scan, Split, held_out

#: The share of the rows, or of the groups, that a reported score holds out.
SHARE = 0.2

__all__ = ["SHARE", "Marks", "Scan", "Split", "held_out"]
