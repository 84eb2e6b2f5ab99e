"""This package puts what earlier releases stored in today's terms.

Each module is named after what it translates, but `modules`, which leads pickle to classes that
have moved. `tests/stored/` has a sample of each version.
"""
