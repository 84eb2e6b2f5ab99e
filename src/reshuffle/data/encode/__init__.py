"""From columns to features: what each column is, and the matrix that comes of it."""
