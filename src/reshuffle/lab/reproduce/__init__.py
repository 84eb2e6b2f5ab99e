"""This package redraws the results of both papers. Each module's `reproduce` fills a folder."""
