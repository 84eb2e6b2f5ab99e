"""This package decides what each column is, and turns the columns into a matrix of features."""
