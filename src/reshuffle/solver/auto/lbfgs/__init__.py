"""The route for smooth linear models: L-BFGS, with a preconditioner that is bought when it pays."""
