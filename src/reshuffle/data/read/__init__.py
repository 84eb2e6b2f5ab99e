"""This package turns files and frames into named, typed columns, a batch of rows at a time."""
