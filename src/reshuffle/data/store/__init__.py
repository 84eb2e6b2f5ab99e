"""Encoded rows in blocks on disk."""
