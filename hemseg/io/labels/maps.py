"""Class maps from any tool, read by window."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.shutil
from rasterio.io import MemoryFile

from hemseg.errors import HemsegError
from hemseg.io import legends
from hemseg.io.read.adapters import array_bands, is_xarray
from hemseg.io.read.blocks import Reader
from hemseg.io.read.inputs import file_bands
from hemseg.io.read.rasters import RasterFile, open_dataset
from hemseg.io.read.stack import Band
from hemseg.legend import Legend
from hemseg.samples.fields import column_text
from hemseg.tiling.grid import Window

#: The nodata value of a map that marks its gaps with NaN or a mask.
_NO_CODE = -1
_LARGEST = np.iinfo(np.int32).max


class ClassMap:
    """One band of class codes. Safe to share among threads, and to pickle for a worker.

    `legend` is what the file declares: it may list classes that no pixel has, and lack some that pixels have.
    """

    def __init__(self, name: str, band: Band) -> None:
        source = band.source
        self.name, self.grid, self.sources = name, source.grid, source.files
        self.block_shape = source.block_shape or (512, 512)
        self.dtype = source.dtype if source.dtype.kind != "b" else np.dtype("uint8")
        declared = source.encoded_nodata if band.nodata is None else band.nodata
        limits = np.iinfo(np.int32 if self.dtype.kind == "f" else self.dtype)
        self.nodata: int | None = None
        if declared is not None and float(declared).is_integer() and limits.min <= declared <= limits.max:
            self.nodata = int(declared)
        elif source.masked or self.dtype.kind == "f":
            self.nodata, self.dtype = _NO_CODE, np.promote_types(self.dtype, np.int8)
        self.declares_nodata = declared is not None or source.masked
        if self.dtype.kind == "f":
            self.dtype = np.dtype("int32")
        self.legend = _declared_legend(band, self.nodata)
        # Stored nodata in whole numbers is right as it stands, so it need not be looked for.
        self._reader = Reader(source, [band.index], [band.nodata if source.dtype.kind == "f" else None])

    def read(self, window: Window) -> np.ndarray:
        """A new (y, x) array of integer codes, with `nodata` where the map has none."""
        (values,), gaps = self._reader.read(window)
        if values.dtype.kind == "f":
            measured = values if gaps is None else values[~gaps]
            if (odd := measured[(measured != np.rint(measured)) | (np.abs(measured) > _LARGEST)]).size:
                raise HemsegError(f"{self.name} holds {odd[0]:g}, but class codes are whole numbers; give a class map")
        with np.errstate(invalid="ignore"):  # NaN is a gap
            codes = values.astype(self.dtype, copy=False)
        if gaps is not None:
            codes[gaps] = self.nodata
        return codes

    def fingerprint(self) -> str:
        """Text that changes when the pixels may have."""
        return self._reader.source.fingerprint()


def open_map(data: Any) -> ClassMap:
    """A class map from a path, a DataArray or a NumPy array. Of several variables, the one named "label" is taken."""
    if isinstance(data, ClassMap):
        return data
    if isinstance(data, str | PathLike):
        name, bands = Path(data).name, file_bands(str(data))
    elif is_xarray(data):
        from hemseg.io.read.variables import variable_bands

        name, bands = "the array", variable_bands(data, "the array")
    else:
        name, bands = "the array", array_bands(data)
    bands = [band for band in bands if band.name == "label"] or bands
    if len(bands) != 1:
        raise HemsegError(f"{name} has {len(bands)} bands, but a class map has one band of codes; give only that band")
    return ClassMap(name, bands[0])


def _declared_legend(band: Band, nodata: int | None) -> Legend | None:
    source = band.source
    if not isinstance(source, RasterFile):
        return legends.from_attributes(source.attributes, nodata)
    with open_dataset(source.address) as dataset:
        if legend := legends.from_attributes(dataset.tags() | dataset.tags(1), nodata):
            return legend
        with MemoryFile(ext=".vrt") as description:
            rasterio.shutil.copy(dataset, description.name, driver="VRT")
            return legends.from_vrt(description.read(), nodata, _vat(Path(f"{source.address}.vat.dbf")))


def _vat(path: Path) -> list[legends.Column]:
    """The attribute table that ArcGIS keeps beside a raster, which GDAL 3.10 does not read."""
    if not path.is_file():
        return []
    import pyogrio.raw
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        about, _, _, columns = pyogrio.raw.read(path)
    except (DataSourceError, DataLayerError, UnicodeDecodeError) as error:
        raise HemsegError(f"cannot read the attribute table {path} ({error}); copy it again, or remove it") from error
    pairs = zip(about["fields"], columns, strict=True)
    return [legends.Column(title, cells.dtype == object, column_text(cells)) for title, cells in pairs]
