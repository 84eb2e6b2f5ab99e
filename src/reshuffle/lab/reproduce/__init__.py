"""The results of both papers, from real runs. Each module's `reproduce` fills a folder."""
