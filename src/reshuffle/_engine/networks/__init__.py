"""Multilayer perceptrons: `fused` takes single SGD steps, and `batched` gives gradients by BLAS."""
