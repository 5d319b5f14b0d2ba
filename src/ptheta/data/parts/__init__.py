"""Data that comes in parts: from large files, or from the partitions of Dask."""
