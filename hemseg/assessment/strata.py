"""The strata of a probability sample, and whether its points do them justice."""

import re

import numpy as np

from hemseg.assessment.counting import Counter
from hemseg.assessment.estimators.designs import Stratified
from hemseg.assessment.estimators.tally import Tally
from hemseg.errors import HemsegError
from hemseg.legend import listed
from hemseg.samples.base import Samples

#: `hemseg sample` keeps a point's stratum inside this id, where it cannot be taken for the point's class.
ID_FIELD = "sample_id"
_ID = re.compile(r"stratum(\d+)_\d+", re.IGNORECASE)
#: Strata without a point may cover this share of the map.
_MOST_UNSAMPLED = 0.005
#: This share of points may have been moved off their stratum.
_MOST_MOVED = 0.02


def point_id(stratum: int, number: int) -> str:
    return f"stratum{stratum}_{number}"


def drawn_strata(truth: Samples) -> np.ndarray | None:
    """The stratum of each point, if `hemseg sample` drew them."""
    columns = truth.points.attributes if truth.points else {}
    ids = next((values for name, values in columns.items() if name.casefold() == ID_FIELD), ())
    found = [match for each in ids if (match := _ID.fullmatch(str(each)))]
    return np.array([int(match[1]) for match in found]) if found and len(found) == len(ids) else None


def stratified_design(points: Tally, counter: Counter, mapped: Tally, notes: list[str]) -> Stratified:
    """The design for scored `points`, whose "stratum" key holds codes. `mapped` counts the map's valid pixels.

    Adds to `notes` what a reader should know.
    """
    source, truth = counter.strata or counter, counter.truth
    assert truth is not None
    if truth.kind in ("polygons", "dense map"):
        raise HemsegError(
            f"--design stratified needs single pixels drawn at random, but {truth.name} holds {truth.kind}; "
            "use --design regions, or draw points with `hemseg sample`"
        )
    _check_origin(points, truth, source.name)
    if counter.strata:  # where there is no stratum, no point could have been drawn
        mapped = mapped.where(mapped["stratum"] != counter.strata.nodata)
        if strays := points.where(points["stratum"] == counter.strata.nodata).pixels:
            raise HemsegError(
                f"{strays} points of {truth.name} lie on nodata in {source.name}; give the strata they were drawn from"
            )
    strata = mapped.with_keys(stratum=mapped["stratum" if counter.strata else "map"]).by("stratum")
    _check_cover(points, strata, source.name, notes)
    areas, sizes = (dict(zip(strata["stratum"].tolist(), strata[name], strict=True)) for name in ("area", "pixels"))
    drawn = points.by("stratum")
    if len(lonely := drawn["stratum"][drawn["pixels"] == 1]):
        notes.append(f"Intervals are rough, since a stratum has only one point: {listed(list(map(str, lonely)))}.")
    if not truth.points:
        notes.append(f"Each labelled pixel of {truth.name} was taken for a point drawn at random.")
    notes.append(f"The strata are the classes of {source.name}.")
    return Stratified(points, areas, sizes if counter.strata else None)


def _check_origin(points: Tally, truth: Samples, source: str) -> None:
    """Points weighted by the strata of another map would give biased figures."""
    if (drawn := drawn_strata(truth)) is None:
        return
    moved = points.where(drawn[points["point"]] != points["stratum"]).pixels
    if moved > _MOST_MOVED * points.pixels:
        raise HemsegError(
            f"{moved} of the {points.pixels} points of {truth.name} were drawn in another stratum than {source} has "
            "there; give the map that they were drawn from with --strata"
        )


def _check_cover(points: Tally, strata: Tally, source: str, notes: list[str]) -> None:
    missed = strata.where(~np.isin(strata["stratum"], points["stratum"]))
    if not len(missed):
        return
    share, codes = missed["area"].sum() / strata["area"].sum(), listed(list(map(str, missed["stratum"])))
    if share > _MOST_UNSAMPLED:
        raise HemsegError(
            f"no labelled point lies in stratum {codes} of {source}, which is {share:.1%} of the map; "
            "a stratified estimate needs points in every stratum, so label some there"
        )
    notes.append(f"No point lies in stratum {codes}, so the figures leave out that {share:.2%} of the map.")
