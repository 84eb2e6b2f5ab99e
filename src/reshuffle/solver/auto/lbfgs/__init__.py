"""This package fits smooth linear models by L-BFGS, with a preconditioner bought when it pays."""
