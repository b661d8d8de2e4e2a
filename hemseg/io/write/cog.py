"""Lay out compressed blocks as a Cloud Optimized GeoTIFF: every header first, then the levels from the smallest up.

GDAL encodes the georeferencing and the legend, in a file of one pixel, and tifffile writes the headers with its tags.
"""

from collections.abc import Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from rasterio.crs import CRS

from hemseg.io import legends
from hemseg.io.read.rasters import open_quietly
from hemseg.io.write.writers import stored_dtype, stored_nodata
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Grid
from hemseg.tiling.job import Layer

#: What GDAL looks for at the start of the file: https://gdal.org/drivers/raster/cog.html#header-ghost-area
_PROMISES = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_LEADER = _TRAILER = 4
#: GeoTIFF's and GDAL's own tags have codes from here up.
_PRIVATE_TAGS = 32768
#: Offsets of 32 bits reach 4.29e9 bytes, headers included.
_BIG = 4_000_000_000
_BATCH_BYTES = 2 << 20


class CogLayout:
    """The file of a layer whose levels have these `shapes`, in square blocks. It keeps its own files in `folder`."""

    def __init__(self, grid: Grid, layer: Layer, shapes: Sequence[tuple[int, int]], side: int, folder: Path) -> None:
        self.layer, self.shapes, self.side, self.template = layer, shapes, side, folder / "template.tif"
        _write_template(self.template, grid, layer)

    def write(self, path: Path, source: Path, extents: Sequence[np.ndarray]) -> None:
        """Write the file and its sidecar. `extents` has each level's (..., 2) block starts and sizes in `source`."""
        extents = [level.reshape(-1, 2) for level in extents]
        sizes = [level[:, 1] for level in extents]
        self._write_headers(path, bigtiff=sum((level + 16).sum() for level in sizes) > _BIG)
        _record_blocks(path, sizes)
        blocks = np.concatenate(extents[::-1])
        batches = np.split(blocks, np.flatnonzero(np.diff(blocks[:, 1].cumsum() // _BATCH_BYTES)) + 1)
        with path.open("ab") as file:
            file.writelines(map_threads(partial(_framed, source), batches))
        self._write_sidecar(path)

    def _write_headers(self, path: Path, bigtiff: bool) -> None:
        with tifffile.TiffFile(self.template) as template, tifffile.TiffWriter(path, bigtiff=bigtiff) as tiff:
            page = template.pages.first
            tags = [_copy(tag) for tag in page.tags if tag.code >= _PRIVATE_TAGS]
            bands = [page.samplesperpixel] if page.samplesperpixel > 1 else []
            tiff.filehandle.write(b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%b" % (len(_PROMISES), _PROMISES))
            for level, shape in enumerate(self.shapes):
                tiff.write(
                    repeat(b""),
                    shape=(*bands, *shape),
                    dtype=page.dtype,
                    photometric=page.photometric,
                    colormap=page.colormap,
                    planarconfig="separate" if bands else None,
                    tile=(self.side, self.side),
                    compression="zlib",
                    subfiletype=tifffile.FILETYPE.REDUCEDIMAGE if level else None,
                    extratags=[_copy(page.tags["GDAL_NODATA"])] if level else tags,
                    metadata=None,
                    software=False,
                )

    def _write_sidecar(self, path: Path) -> None:
        """The class names, and whatever GDAL could not put in tags, such as a CRS that GeoTIFF has no keys for."""
        own = self.template.with_name(self.template.name + ".aux.xml")
        root = ElementTree.parse(own).getroot() if own.exists() else ElementTree.Element("PAMDataset")
        root.extend(ElementTree.fromstring(legends.sidecar(self.layer.legend)) if self.layer.legend else ())
        if len(root):
            path.with_name(path.name + ".aux.xml").write_bytes(ElementTree.tostring(root, "utf-8"))


def _framed(source: Path, extents: np.ndarray) -> bytes:
    """The blocks at these starts and sizes, each between its leader and its trailer."""
    parts = []
    with source.open("rb") as file:
        for start, size in extents.tolist():
            file.seek(start)
            block = file.read(size)
            parts += [size.to_bytes(_LEADER, "little"), block, block[-_TRAILER:]]
    return b"".join(parts)


def _copy(tag: tifffile.TiffTag) -> Any:
    code, kind, count, value, once = tag.astuple()
    return code, kind, count, value.rstrip(b"\0") if kind == tifffile.DATATYPE.ASCII else value, once


def _record_blocks(path: Path, sizes: Sequence[np.ndarray]) -> None:
    """Fill in the headers with the size of each block, and the place that it will have after them."""
    position = path.stat().st_size
    with tifffile.TiffFile(path, mode="r+") as tiff:
        pages = [page.aspage().tags for page in tiff.pages]
        for tags, level in reversed(list(zip(pages, sizes, strict=True))):
            ends = position + np.cumsum(_LEADER + level + _TRAILER)
            tags["TileByteCounts"].overwrite(level.tolist())
            tags["TileOffsets"].overwrite((ends - _TRAILER - level).tolist())
            position = ends[-1]


def _write_template(path: Path, grid: Grid, layer: Layer) -> None:
    profile = {"count": len(layer.bands or "1"), "dtype": stored_dtype(layer), "nodata": stored_nodata(layer)}
    profile |= _georeferencing(grid) | {"rpcs": grid.rpcs, "photometric": "palette" if layer.legend else "minisblack"}
    with open_quietly(path, "w", driver="GTiff", width=1, height=1, **profile) as dataset:
        dataset.descriptions = layer.bands or (layer.description,)
        if layer.precision:
            dataset.scales = (layer.precision,) * dataset.count
        if legend := layer.legend:
            dataset.write_colormap(1, dict(zip(legend.codes, map(legends.rgb, legend.colours), strict=True)))
            dataset.update_tags(**{legends.TAG: legends.to_tag(legend)})


def _georeferencing(grid: Grid) -> dict[str, Any]:
    if grid.gcps:
        return {"gcps": list(grid.gcps), "crs": grid.crs or CRS()}
    return {"crs": grid.crs} | ({} if grid.transform.is_identity else {"transform": grid.transform})
