"""Make one scene of files, products or arrays."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from hemseg.errors import HemsegError
from hemseg.io.read.bands.derived import Derivation, Derived
from hemseg.io.read.bands.describing import Input, described, named
from hemseg.io.read.bands.matching import is_one_to_one, with_matches
from hemseg.io.read.bands.names import listing
from hemseg.io.read.bands.picking import features, pick, recall, with_aliases
from hemseg.io.read.bands.units import check_units, recalled, rescaled, rescalings, with_nodata
from hemseg.io.read.fill.search import known_fill
from hemseg.io.read.gaps.counts import log_scene, stack_of
from hemseg.io.read.gaps.masks import chosen_masks, with_masks
from hemseg.io.read.gaps.outlines import clip
from hemseg.io.read.gaps.quality import with_quality_masks, with_unnamed_fmask
from hemseg.io.read.inputs import open_inputs, open_masks
from hemseg.io.read.layout import align, common_grid, joined
from hemseg.io.read.options import ReadOptions
from hemseg.io.read.rasters import is_address
from hemseg.io.read.stack import Band, BandStack
from hemseg.tiling.execution import map_threads
from hemseg.tiling.grid import Grid
from hemseg.tiling.scene import Reading, Scene

log = logging.getLogger(__name__)

_AFRESH = Reading(products=True)


def open_files(
    paths: Sequence[Any], options: ReadOptions = ReadOptions(), screen: bool = True, like: Reading | None = None
) -> Scene:
    """The bands of these files, products and STAC items, in order, as one scene on the finest file's grid.

    With `screen`, quality bands mask their clouds and are no features; bands of class probabilities need it off.
    With `like`, the files are read as a saved model's were, but for what `options` say.
    """
    scene = scene_of_files(open_inputs(paths, (like or _AFRESH).products), options, screen, like)
    named = (Path(path).resolve() for path in paths if isinstance(path, str | PathLike) and not is_address(path))
    scene.sources = tuple(dict.fromkeys([*scene.sources, *filter(Path.is_file, named)]))  # such as a STAC item
    log_scene(scene)
    return scene


def scene_of_files(inputs: Sequence[Input], options: ReadOptions, screen: bool, like: Reading | None) -> Scene:
    first = inputs[0].stem if inputs[0].product else inputs[0].bands[0].source.name.partition(":")[0]
    name = first if len(inputs) == 1 else f"{first} (+{len(inputs) - 1} more)"
    scene = assemble(name, inputs, options, screen, like)
    if stack := stack_of(scene):  # now, so that workers get the fill with the scene
        list(map_threads(lambda group: group.fill, stack.groups))
    return scene


def assemble(
    name: str,
    inputs: Sequence[Input],
    options: ReadOptions,
    screen: bool,
    like: Reading | None,
    stack: Callable[[str, Grid, Sequence[Band]], BandStack] = BandStack,
) -> Scene:
    """Describe, mask, choose and scale the inputs' bands, and lay them on one grid. No pixel is read."""
    like = like or _AFRESH
    aliases = tuple(str(item) for item in options.bands or () if "=" in str(item)) or like.aliases
    bands = with_aliases(all_bands(inputs, options, screen, like), aliases, strict=bool(options.bands))
    masks = chosen_masks(open_masks(options.mask_files), options, sorted({band.date for band in bands if band.date}))
    bands = with_masks(bands, masks) if masks else bands
    if masks and not options.bands and not any(band.default for band in bands):
        raise HemsegError(f"{name} has no band but the mask; give the scene's own files too")

    choices, matches = _choose(bands, options, like, name)
    stored, derivations = _needed(bands, choices)
    nodata, resolution = recalled(options, like, stored)
    members = rescaled(with_nodata(stored, nodata), options, like)
    check_units(members, derivations)
    if not screen:
        members = [band.each_piece(partial(replace, fill=band.fill or known_fill(len(members)))) for band in members]

    scene: Scene = stack(name, *_laid_out(members, masks, resolution, options.aoi, name))
    if any(derivation.formula for derivation in derivations):
        scene = Derived(scene, derivations)
    if matches:
        scene = with_matches(scene, like.bands, matches)
    picked = bool(options.bands or like.numbers) and not matches
    scene.reading = Reading(
        bands=scene.records,
        numbers=tuple(0 if choice.formula else choice.places[0] + 1 for choice in choices if picked),
        band_count=len(bands),
        aliases=aliases,
        rescalings=rescalings(stored, members),
        nodata=nodata,
        dtypes=tuple(sorted({str(band.source.dtype) for band in stored})),
        resolution=resolution,
        resolution_unit=scene.grid.unit if resolution else "",
        quality_masks=options.quality_masks and like.quality_masks,
        products=like.products,
    )
    return scene


def _needed(bands: Sequence[Band], choices: Sequence[Derivation]) -> tuple[list[Band], list[Derivation]]:
    """The bands that the choices use, under the names that they were chosen by, and the choices in terms of those."""
    names = {choice.places[0]: choice.record.name for choice in choices if not choice.formula}
    used = dict.fromkeys(place for choice in choices for place in choice.places)
    numbers = {place: number for number, place in enumerate(used)}
    needed = [replace(bands[place], name=names.get(place, bands[place].name)) for place in used]
    return needed, [choice._replace(places=tuple(numbers[place] for place in choice.places)) for choice in choices]


def all_bands(
    inputs: Sequence[Input], options: ReadOptions, screen: bool = True, like: Reading = _AFRESH
) -> list[Band]:
    """Every band that the inputs offer, in the order in which `--bands` numbers them."""
    inputs = described(with_unnamed_fmask(inputs) if screen else inputs, screen)
    if options.quality_masks and like.quality_masks:
        inputs = with_quality_masks(inputs)
    else:
        inputs = [each._replace(bands=[replace(band, masks=()) for band in each.bands]) for each in inputs]
    return named(joined(inputs))


def _choose(
    bands: Sequence[Band], options: ReadOptions, like: Reading, name: str
) -> tuple[list[Derivation], list[list[int]] | None]:
    """The bands to read and, unless they are a saved model's own one for one, the places of the model's among them."""
    if like.bands:
        choices, matches = recall(like, bands, pick(options.bands, bands, name) if options.bands else None, name)
        if not is_one_to_one(matches):
            return choices, matches
        names = (record.name for record in like.bands)
        return [c._replace(record=replace(c.record, name=n)) for c, n in zip(choices, names, strict=True)], None
    if options.bands:
        return pick(options.bands, bands, name), None
    choices = features(bands)
    if len(choices) < len(bands):
        log.info("Left out, unless --bands names them: %s", listing([band.name for band in bands if not band.default]))
    return choices, None


def _laid_out(
    members: Sequence[Band], masks: Sequence[Band], resolution: float | None, area: Any, name: str
) -> tuple[Grid, Sequence[Band]]:
    grid = common_grid(members, resolution)
    finest = max((band.source for band in members), key=lambda source: source.grid.width)
    outside = None
    if area is not None:
        grid, outside = clip(grid, area, name)
    for mask in masks:
        align(mask.source, finest, grid, least=0 if mask.date else 0.5)
    for band in members:  # a quality band of its own file may lack the georeferencing
        for mask in band.masks:
            if mask.source.grid.transform.is_identity:
                align(mask.source, band.source, grid, least=0)
    return grid, with_masks(members, [outside]) if outside else members
