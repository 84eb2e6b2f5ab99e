"""All compiled code, and the only importer of Numba. Nothing here checks bounds."""
