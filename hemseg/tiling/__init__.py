"""Grids, windows and halos, and running work over them on Dask."""
