"""This package puts what earlier releases stored in today's terms.

`checkpoints` translates the states of runs, `paths` those of paths and searches, `streams` those of
streams, and `models` model files. `modules` leads pickle to classes that have moved. A sampler's
state only gains optional fields, so its reader supplies the defaults. `tests/stored/` has a sample
of each version.
"""
