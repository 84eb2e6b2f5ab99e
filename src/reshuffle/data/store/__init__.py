"""This package keeps encoded rows in blocks on disk."""
