"""The strata of a probability sample, and whether its points do them justice."""

import re

import numpy as np

from hemseg.assessment.counting import MapCounter
from hemseg.assessment.estimators.designs import Stratified
from hemseg.assessment.estimators.tally import Tally
from hemseg.errors import HemsegError
from hemseg.legend import Legend, listed, name_key
from hemseg.samples.base import UNCERTAIN, Samples, drawn_strata, sample_ids
from hemseg.samples.fields import column_text

#: The fields in which other tools note the stratum that they drew a point in.
_STRATUM_FIELD = re.compile(r"strat(um|a)( ?(id|code))?|classified|map ?(class|code|value)")
#: So many points in every class of a map are no coincidence.
_LEAST_EQUAL = 10
#: Strata without a point may cover this share of the map.
_MOST_UNSAMPLED = 0.005
#: This share of points may have been moved off their stratum.
_MOST_MOVED = 0.02


def drawn_by_stratum(truth: Samples, points: Tally, mapped: Legend, n_mapped: int) -> str | None:
    """What shows that another tool drew these points by the `n_mapped` classes of the map, if anything does.

    `points` has the keys "point", "truth", and "found": an index into `mapped`.
    """
    assert truth.points is not None
    for field, values in truth.points.attributes.items():
        if _STRATUM_FIELD.fullmatch(name_key(field)):
            noted = zip(column_text(values[points["point"]]), points["found"].tolist(), strict=True)
            same = [
                name_key(text).removesuffix(".0") in (str(mapped.codes[i]), name_key(mapped.names[i]))
                for text, i in noted
            ]
            if np.mean(same) >= 1 - _MOST_MOVED:
                return f"their field {field!r} holds the map's class"
    by_map, by_truth = (points.by(key)["pixels"] for key in ("found", "truth"))
    if len(by_map) == n_mapped > 1 and by_map.min() == by_map.max() >= _LEAST_EQUAL and np.ptp(by_truth):
        return f"each class of the map has exactly {by_map[0]:.0f} of them"
    return None


def count_uncertain(truth: Samples) -> int:
    """How many of the points `hemseg sample --uncertain` proposed."""
    return sum(each.startswith(UNCERTAIN) for each in sample_ids(truth.points.attributes)) if truth.points else 0


def stratified_design(points: Tally, counter: MapCounter, mapped: Tally, notes: list[str]) -> Stratified:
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
    if truth.points and (drawn := drawn_strata(truth.points.attributes)) is not None:
        if added := points.where(drawn[points["point"]] < 0).pixels:
            notes.append(f"Not scored: {added:,} points that were added to the random sample.")
        points = points.where(drawn[points["point"]] >= 0)
        _check_origin(points, drawn[points["point"]], truth.name, source.name)
    elif count_uncertain(truth):
        raise HemsegError(
            f"{truth.name} holds points that were chosen where a map is uncertain, not at random; "
            "train on them, and draw points to assess by with `hemseg sample`"
        )
    if counter.strata:  # where there is no stratum, no point could have been drawn
        mapped = mapped.where(mapped["stratum"] != counter.strata.nodata)
        if strays := points.where(points["stratum"] == counter.strata.nodata).pixels:
            raise HemsegError(
                f"{strays} points of {truth.name} lie on nodata in {source.name}; give the strata they were drawn from"
            )
    strata = mapped.with_keys(stratum=mapped["stratum" if counter.strata else "map"]).by("stratum")
    _check_cover(points, strata, source.name, notes)
    areas, sizes = (dict(zip(strata["stratum"].tolist(), strata[name], strict=True)) for name in ("area", "pixels"))
    by_stratum = points.by("stratum")
    if len(lonely := by_stratum["stratum"][by_stratum["pixels"] == 1]):
        notes.append(f"Intervals are rough, since a stratum has only one point: {listed(list(map(str, lonely)))}.")
    if not truth.points:
        notes.append(f"Each labelled pixel of {truth.name} was taken for a point drawn at random.")
    notes.append(f"The strata are the classes of {source.name}.")
    return Stratified(points, areas, sizes if counter.strata else None)


def _check_origin(points: Tally, drawn: np.ndarray, name: str, source: str) -> None:
    """Points weighted by the strata of another map would give biased figures."""
    moved = points.where(drawn != points["stratum"]).pixels
    if moved > _MOST_MOVED * points.pixels:
        raise HemsegError(
            f"{moved} of the {points.pixels} points of {name} were drawn in another stratum than {source} has "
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
