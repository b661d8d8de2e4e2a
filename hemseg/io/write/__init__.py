"""Layers to GeoTIFF, NetCDF and Zarr."""
