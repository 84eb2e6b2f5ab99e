"""From files and frames to named, typed columns, a batch of rows at a time."""
