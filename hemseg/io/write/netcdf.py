"""Write a layer as a CF NetCDF file."""

from contextlib import suppress
from pathlib import Path

import netCDF4
import numpy as np

# The library is not thread-safe, and workers may be reading a NetCDF scene under this lock.
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from hemseg.io.read.coordinates import layer_coordinates, layer_dims, stored_attributes
from hemseg.io.write.writers import Writer, chunk_shape, stored_dtype, stored_nodata
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job, Layer


class NetCdfWriter(Writer):
    def __init__(self, job: Job, layer: Layer, draft: Path) -> None:
        super().__init__(job, layer, draft)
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

    def write(self, window: Window, values: np.ndarray) -> None:
        with NETCDF4_PYTHON_LOCK:
            self.variable[..., *window.slices] = values

    def finish(self) -> None:
        with NETCDF4_PYTHON_LOCK:
            self.file.close()

    def close(self) -> None:
        with NETCDF4_PYTHON_LOCK, suppress(RuntimeError):  # closed already, or on its way to being removed
            if self.file.isopen():
                self.file.close()
