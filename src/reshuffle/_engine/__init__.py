"""This package has all compiled code, and alone imports Numba. Nothing here checks bounds."""
