"""In a stream, the loops of `moments` measure its columns, and those of `steps` learn its rows."""
