"""Open one or more files as the bands of one scene."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from glob import glob
from pathlib import Path

from hemseg.errors import HemsegError
from hemseg.io.read.bands import distinct_names, is_placeholder, listing, pick
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.rasters import is_address, raster_bands
from hemseg.io.read.regridding import align, common_grid
from hemseg.io.read.screening import as_mask, log_gaps, without_quality_bands
from hemseg.io.read.stack import Band, BandStack
from hemseg.io.write.targets import is_zarr
from hemseg.tiling.scene import Reading

log = logging.getLogger(__name__)

NETCDF_SUFFIXES = (".nc", ".nc4")
#: What a glob catches beside band files. The first kind are rasters too; of the second, a few are.
_RASTER_SIDECARS = (".ovr", ".msk", ".aux", ".rrd")
_TEXT_SIDECARS = (".txt", ".xml", ".json", ".hdr", ".prj", ".tfw", ".jgw", ".pgw", ".j2w", ".wld", ".qml", ".md5")


def open_files(
    paths: Sequence[str | Path], options: ReadOptions = ReadOptions(), screen: bool = True, like: Reading | None = None
) -> BandStack:
    """The bands of these files, in order, as one scene on the finest file's grid.

    With `screen`, bands named like quality flags are left out. Bands of probabilities are named after classes instead.
    """
    files = _open_all(expand_patterns(paths))
    first = Path(files[0][0]).name
    name = first if len(files) == 1 else f"{first} (+{len(files) - 1} more)"
    members = _named(files)
    flags = _mask_band(options.mask) if options.mask is not None else None
    if options.bands:
        members = [members[place] for place in pick(options.bands, [band.name for band in members], name)]
        if len(set(members)) < len(members):
            raise HemsegError(f"--bands {','.join(map(str, options.bands))} picks a band twice; name each once")
    elif screen:
        members = without_quality_bands([band for band in members if not (flags and _same_band(band, flags))])
    if not members:
        raise HemsegError(f"{name} has no band but the mask; give the scene's own files too")
    grid = common_grid(list(dict.fromkeys(band.source for band in members)), options.resolution)
    if flags:
        align(flags.source, min((band.source for band in members), key=lambda source: source.grid != grid))
    mask = flags and as_mask(flags, options.mask_values or (), options.mask_bits or ())
    scene = BandStack(name, grid, _overridden(members, options), mask, find_collar=options.nodata is None)
    count = f"{len(members)} band{'s' * (len(members) > 1)}"
    log.info("%s: %d × %d pixels, %s: %s", name, grid.width, grid.height, count, listing(scene.bands))
    log_gaps(scene)
    return scene


def file_bands(path: str | Path, colours: bool = False) -> list[Band]:
    """Every band of one file or store, whatever its format."""
    if is_zarr(Path(path)) or (Path(path).suffix.lower() in NETCDF_SUFFIXES and Path(path).is_file()):
        from hemseg.io.read.variables import stored_bands

        return stored_bands(Path(path))
    if Path(path).is_dir() and Path(path).name.lower().endswith((".zarr", ".zarr.partial")):
        raise HemsegError(f"{path} is not a finished Zarr store; repeat the run that writes it")
    return raster_bands(path, colours)


def expand_patterns(paths: Sequence[str | Path]) -> list[str | Path]:
    """Expand the patterns that no shell has."""
    if not paths:
        raise HemsegError("no scene was given; name one or more raster files")
    expanded: list[str | Path] = []
    for path in paths:
        literal = is_address(path) or Path(path).exists()
        expanded += [path] if literal else sorted(glob(str(Path(path).expanduser()))) or [path]  # noqa: PTH207
    return expanded


def scene_stem(path: str | Path) -> str:
    """The name that stands for a scene in the paths of its outputs."""
    return Path(path).stem


def _open_all(paths: Sequence[str | Path]) -> list[tuple[str | Path, list[Band]]]:
    files, failure = [], None
    for path in paths:
        suffix = Path(path).suffix.lower()
        try:
            if suffix not in _RASTER_SIDECARS or all(Path(other).suffix.lower() == suffix for other in paths):
                files.append((path, file_bands(path, colours=True)))
        except HemsegError as error:
            if suffix not in _TEXT_SIDECARS or not Path(path).exists():
                raise
            failure = failure or error
    if not files:
        raise failure or HemsegError(f"{paths[0]} is a sidecar; give the raster that it belongs to")
    opened = {path for path, _ in files}
    if skipped := [Path(path).name for path in paths if path not in opened]:
        log.info("Skipped, as holding no bands: %s", listing(skipped))
    return files


def _named(files: Sequence[tuple[str | Path, list[Band]]]) -> list[Band]:
    """Bands keep their own names. Among several files, a file's name stands in for or tells apart its bands'."""
    uses = Counter(name for _, bands in files for name in {band.name for band in bands})
    names = []
    for label, (_, bands) in zip(_labels([Path(path).stem for path, _ in files]), files, strict=True):
        for band in bands:
            if is_placeholder(band.name):
                names.append(label if len(bands) == 1 < len(files) else "")
            else:
                names.append(band.name if uses[band.name] == 1 else f"{label} {band.name}")
    members = [band for _, bands in files for band in bands]
    return [replace(band, name=name) for band, name in zip(members, distinct_names(names), strict=True)]


def _labels(stems: list[str]) -> list[str]:
    """File names without the words that all begin with: LC08_2024_B4 and LC08_2024_B5 give B4 and B5."""
    words = [stem.split("_") for stem in stems]
    shared = next((n for n, column in enumerate(zip(*words, strict=False)) if len(set(column)) > 1), 0)
    short = ["_".join(parts[shared:]) for parts in words]
    telling = all(any(map(str.isalpha, label)) and not is_placeholder(label) for label in short)
    return short if telling else stems


def _mask_band(mask: str | Path) -> Band:
    path, _, wanted = str(mask).rpartition(":")
    if Path(mask).exists() or not (Path(path).exists() and path):
        path, wanted = str(mask), ""
    bands = file_bands(path)
    names = distinct_names([band.name for band in bands])
    places = pick([wanted], names, path) if wanted else range(len(bands))
    if len(places) > 1:
        choices = listing([names[place] for place in places])
        raise HemsegError(f"the mask {mask} has {len(places)} bands ({choices}); name one, as in --mask {path}:1")
    return bands[places[0]]


def _same_band(first: Band, second: Band) -> bool:
    return (first.source.files, first.source.name, first.index) == (
        second.source.files,
        second.source.name,
        second.index,
    )


def _overridden(members: list[Band], options: ReadOptions) -> list[Band]:
    if options.nodata is not None:
        members = [replace(band, nodata=None if options.nodata == "none" else options.nodata) for band in members]
    for name, neutral in (("scale", 1), ("offset", 0)):
        given = getattr(options, name)
        if given is None:
            continue
        if len(given) not in (1, len(members)):
            raise HemsegError(f"--{name} has {len(given)} values for {len(members)} bands; give one, or one for each")
        values = list(zip(members, given * (len(members) // len(given)), strict=True))
        if tagged := [band.name for band, value in values if getattr(band, name) not in (neutral, value)]:
            log.warning("--%s replaces the %s that the file gives for %s", name, name, listing(tagged))
        members = [replace(band, **{name: value}) for band, value in values]
    return members
