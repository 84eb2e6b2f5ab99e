"""The one split of rows, for a reported score, the folds of a path and early stopping.

It depends on what the rows hold and on a seed, never on their order or on where they are kept.
"""

from reshuffle._split.dealing import Marks, Scan, Split, held_out

__all__ = ["Marks", "Scan", "Split", "held_out"]
