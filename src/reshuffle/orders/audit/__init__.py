"""This package checks that a data loader gives each sample once, in a new and well-mixed order.

`batches` takes a batch apart into fields, and `fields` gives each sample a fingerprint and a row
of numbers. `reading` does so for whole epochs. `census` counts the fingerprints, `mixing` measures
the numbers, and `findings` puts both into words. All that is asked of a loader beyond its batches
is in `loaders`.
"""

from reshuffle.orders.audit.report import Audit, audit

__all__ = ["Audit", "audit"]
