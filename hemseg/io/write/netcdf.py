"""Write a layer as a CF NetCDF file."""

from contextlib import suppress
from pathlib import Path

import netCDF4

# The library is not thread-safe, and workers may be reading a NetCDF scene under this lock.
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from hemseg.io.read.coordinates import layer_coordinates, layer_dims, stored_attributes
from hemseg.io.write.writers import StoredTile, Writer, chunk_shape, stored_dtype, stored_nodata
from hemseg.tiling.job import Job, Layer


class NetCdfWriter(Writer):
    def __init__(self, job: Job, layer: Layer, target: Path, draft: Path) -> None:
        super().__init__(job, layer, target, draft)
        self.encode = StoredTile._make  # unchanged: the library does the compressing
        frame = layer_coordinates(self.grid, layer)
        frame.reset_coords().to_netcdf(draft, engine="netcdf4")
        with NETCDF4_PYTHON_LOCK:
            self.file = netCDF4.Dataset(draft, "a")
            self.variable = self.file.createVariable(
                layer.name,
                stored_dtype(layer),
                tuple(map(str, layer_dims(layer))),
                compression="zlib",
                complevel=1,
                chunksizes=chunk_shape(job, layer),
                fill_value=stored_nodata(layer),
            )
            self.variable.setncatts(stored_attributes(layer, frame))
            self.variable.set_auto_maskandscale(False)

    def write(self, encoded: StoredTile) -> None:
        with NETCDF4_PYTHON_LOCK:
            self.variable[..., *encoded.window.slices] = encoded.values

    def finish(self) -> None:
        with NETCDF4_PYTHON_LOCK:
            self.file.close()

    def __exit__(self, *exception: object) -> None:
        with NETCDF4_PYTHON_LOCK, suppress(RuntimeError):  # closed already, or on its way to being removed
            if self.file.isopen():
                self.file.close()
