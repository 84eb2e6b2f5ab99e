"""This package trains multilayer perceptrons.

`training` has the loops that problems call. They pass `batches` through a network in `tiles`, or
single `samples`, and apply any update rule as the gradient comes. `plain` is for plain SGD on a few
samples at a time, which can skip most weights.
"""
