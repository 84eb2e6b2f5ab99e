"""What earlier releases stored, in today's terms. `tests/stored/` has a sample of each version.

`checkpoints` translates the states of runs, `streams` those of streams, and `modules` leads pickle
to classes that have moved. A format whose versions only add optional fields, such as a model file
or a sampler's state, needs no translation: its reader supplies the defaults.
"""
