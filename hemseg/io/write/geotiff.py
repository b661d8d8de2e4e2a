"""Write a layer as a Cloud Optimized GeoTIFF.

Tiles stream into a scratch file, and every other pixel into a second one. The smaller overviews come from that, so
the closing copy only has to compress.
"""

from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.crs import CRS

from hemseg.io import legends
from hemseg.io.read.rasters import limit_gdal_cache, open_quietly
from hemseg.io.write.writers import Writer, stored_dtype, stored_nodata
from hemseg.tiling.execution import thread_count
from hemseg.tiling.grid import Grid, Window
from hemseg.tiling.job import Job, Layer

_MAX_PLAIN_SCRATCH = 2 << 30
_MAX_BLOCK_BYTES = 8 << 20


class GeoTiffWriter(Writer):
    def __init__(self, job: Job, layer: Layer, draft: Path) -> None:
        super().__init__(job, layer, draft)
        limit_gdal_cache()
        self.count = len(layer.bands) if layer.bands else 1
        pixel_bytes = self.count * stored_dtype(layer).itemsize
        self.block = next((side for side in (512, 256) if side**2 * pixel_bytes <= _MAX_BLOCK_BYTES), 128)
        self.compress_scratch = self.grid.height * self.grid.width * pixel_bytes > _MAX_PLAIN_SCRATCH
        self.scratch = draft.with_name("scratch")
        self.scratch.mkdir()
        self.shapes = [self.grid.shape]
        while max(self.shapes[-1]) > self.block:
            self.shapes.append((-(-self.shapes[-1][0] // 2), -(-self.shapes[-1][1] // 2)))
        side = min(self.block, job.tile) if job.tile % 32 == 0 else self.block  # so that tiles fill whole blocks
        self.streamed = [self._create(0, side, rpcs=self.grid.rpcs, **_georeferencing(self.grid))]
        self.streamed += [self._create(1, side // 2)] if len(self.shapes) > 1 else []
        _describe(self.streamed[0], layer)

    def _path(self, level: int) -> Path:
        return self.scratch / ("layer.tif" + ".ovr" * level)  # GDAL follows this chain to find overviews

    def _create(self, level: int, side: int, **profile: Any) -> rasterio.io.DatasetWriter:
        height, width = self.shapes[level]
        profile |= {"height": height, "width": width, "count": self.count, "dtype": stored_dtype(self.layer)}
        profile |= {"tiled": True, "blockxsize": side, "blockysize": side, "interleave": "band", "bigtiff": "yes"}
        profile |= {"compress": "zstd", "zstd_level": 1} if self.compress_scratch else {}
        profile |= {"driver": "GTiff", "nodata": stored_nodata(self.layer), "photometric": "minisblack"}
        return open_quietly(self._path(level), "w", **profile)

    def write(self, window: Window, values: np.ndarray) -> None:
        values = values.reshape(self.count, *window.shape)
        self.streamed[0].write(values, window=window.ranges)
        if len(self.streamed) > 1:
            _write_halved(self.streamed[1], window, values)

    def finish(self) -> None:
        self.close()
        for level in range(len(self.shapes)):
            if level > 1:
                self._halve(level)
            _check_complete(self._path(level))
        options = {"compress": "deflate", "level": 1, "blocksize": self.block, "bigtiff": "if_safer"}
        options |= {"predictor": "no" if self.layer.legend else "yes", "num_threads": min(thread_count(), 16)}
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="FALSE"):
            rasterio.shutil.copy(self._path(0), self.draft, driver="COG", overviews="force_use_existing", **options)
        _check_complete(self.draft)  # its blocks come after those of its overviews
        if self.layer.legend:
            self.draft.with_name(self.draft.name + ".aux.xml").write_bytes(legends.sidecar(self.layer.legend))

    def _halve(self, level: int) -> None:
        with open_quietly(self._path(level - 1)) as larger, self._create(level, self.block) as smaller:
            for window in Grid(*larger.shape).tiles(2 * self.block):
                _write_halved(smaller, window, larger.read(window=window.ranges))

    def close(self) -> None:
        for dataset in self.streamed:
            dataset.close()


def _georeferencing(grid: Grid) -> dict[str, Any]:
    if grid.gcps:
        return {"gcps": list(grid.gcps), "crs": grid.crs or CRS()}
    return {"crs": grid.crs} | ({} if grid.transform.is_identity else {"transform": grid.transform})


def _describe(dataset: rasterio.io.DatasetWriter, layer: Layer) -> None:
    dataset.descriptions = layer.bands or (layer.description,)
    if layer.precision:
        dataset.scales = (layer.precision,) * dataset.count
    if legend := layer.legend:
        palette = {code: (*legends.rgb(colour), 255) for code, colour in zip(legend.codes, legend.colours, strict=True)}
        dataset.write_colormap(1, palette | {legend.nodata: (0, 0, 0, 0)})
        dataset.update_tags(**{legends.TAG: legends.to_tag(legend)})


def _write_halved(overview: rasterio.io.DatasetWriter, window: Window, values: np.ndarray) -> None:
    """Keep the pixels on even rows and columns of the scene: real values only, and the same for any tiling."""
    half = Window(*((edge + 1) // 2 for edge in window))
    if 0 not in half.shape:
        overview.write(values[:, window.top % 2 :: 2, window.left % 2 :: 2], window=half.ranges)


def _check_complete(path: Path) -> None:
    """GDAL says nothing of writes that fail as a file closes, so see that every block lies within the file."""
    size = path.stat().st_size
    with open_quietly(path) as dataset:
        rows, columns = (
            -(-length // side) for length, side in zip(dataset.shape, dataset.block_shapes[0], strict=True)
        )
        bands = dataset.indexes if dataset.profile["interleave"] == "band" else (1,)
        for band in bands:
            for row, column in np.ndindex(rows, columns):
                start = int(dataset.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", band) or 0)
                length = int(dataset.get_tag_item(f"BLOCK_SIZE_{column}_{row}", "TIFF", band) or 0)
                if not (start and length and start + length <= size):
                    raise OSError("the file was cut short")
