"""The loops of a stream: `moments` measures its columns, and `steps` learns from its rows."""
