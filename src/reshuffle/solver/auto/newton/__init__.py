"""This package holds Newton's method for linear models, with its ways to find a step."""
