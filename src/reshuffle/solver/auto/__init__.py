"""This package holds what "auto" does with each kind of problem."""
