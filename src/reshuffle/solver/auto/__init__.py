"""What "auto" does with each kind of problem."""
