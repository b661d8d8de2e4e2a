"""The figures of docs/change.md.

    python workflows/change_study.py DATA real | generated | unchanged | pasted | choices

DATA holds change/NAME/{before,after,truth}.tif and scenes/NAME/{scene,truth}.tif.
"""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import ndimage
from sklearn.metrics import cohen_kappa_score

import hemseg
from hemseg.change import comparison, detector
from hemseg.inference.hybrid import Prior
from hemseg.io.labels.maps import open_map

#: The two dates, and a truth of 1 for no change, 2 for change and 0 for unknown.
Case = tuple[np.ndarray, np.ndarray, np.ndarray]

#: Other values of what was chosen with the real pairs in view.
ALTERNATIVES = {
    (comparison, "KNEES"): ((0.3, 0.1, 1.5), (1.2, 0.4, 6.0)),
    (comparison, "RIDGE"): (0.003, 0.03),
    (comparison, "BLUR_COST"): (0.08, 0.3),
    (detector, "SEPARATION"): ((3.5, 7.0), (4.5, 7.0)),
    (detector, "DENSITY_WEIGHT"): (0.0, 0.75),
    (detector, "COMPONENTS"): ((4, 2), (12, 5)),
    (detector, "PRIOR"): (Prior(1, (1.0,), 1.0, 0, 2, 0), Prior(2, (3.0,), 1.6, 0, 2, 2, pixel_weight=1.0)),
}


def read(path: Path) -> np.ndarray:
    return hemseg.open_scene(path).values


def read_truth(path: Path) -> np.ndarray:
    classes = open_map(path)
    return classes.read(classes.grid.whole).clip(0)


def real_pairs(data: Path) -> dict[str, Case]:
    folders = sorted((data / "change").iterdir())
    return {f.name: (read(f / "before.tif"), read(f / "after.tif"), read_truth(f / "truth.tif")) for f in folders}


def real_scenes(data: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for folder in sorted((data / "scenes").iterdir()):
        yield folder.name, read(folder / "scene.tif"), read_truth(folder / "truth.tif")


def kappa(case: Case) -> float:
    labels, truth = hemseg.detect_change(*case[:2]).label.values, case[2]
    return 100 * cohen_kappa_score(truth[truth > 0], labels[truth > 0])


def patches(rng: np.random.Generator, shape: tuple[int, ...], share: float) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.normal(size=shape), 8)
    return field > np.quantile(field, 1 - share)


def relit(rng: np.random.Generator, scene: np.ndarray, noise: float) -> np.ndarray:
    """Under another gain and offset in each band, with `noise` as a share of the band's standard deviation."""
    spread = np.nanstd(scene, axis=(1, 2), keepdims=True)
    gain, offset = rng.uniform(0.7, 1.4, spread.shape), rng.uniform(-1, 2, spread.shape) * spread
    return (gain * (scene + noise * spread * rng.normal(size=scene.shape)) + offset).astype(np.float32)


def elsewhere(values: np.ndarray) -> np.ndarray:
    return np.roll(values, (values.shape[-2] // 3, values.shape[-1] // 2), (-2, -1))


def generated_pairs(data: Path) -> Iterator[tuple[str, Case]]:
    """Pasted patches count as changed where they differ by a standard deviation, and are unknown elsewhere."""
    rng, scene = np.random.default_rng(0), read(data / "scenes/amazon_landsat5/scene.tif")
    pasted = patches(rng, scene.shape[1:], 0.08)
    differs = (((elsewhere(scene) - scene) / scene.std((1, 2), keepdims=True)) ** 2).mean(0) > 1
    after, truth = np.where(pasted, elsewhere(scene), scene), np.where(pasted, 2 * differs, 1)
    rows, columns = np.indices(truth.shape)
    bent = [rows + np.sin(columns / 40), columns + np.cos(rows / 50)]
    seconds = {
        "other light": after,
        "other sensor": np.sqrt([after[:3].mean(0), after[3], after[4] + after[6]]),
        "shifted by a pixel": ndimage.shift(after, (0, 1, -1), order=0, mode="nearest"),
        "bent by a pixel": np.array([ndimage.map_coordinates(band, bent, order=1, mode="nearest") for band in after]),
    }
    yield from ((name, (scene, relit(rng, second, 0.15), truth)) for name, second in seconds.items())
    power = (scene[3:4] / scene[3].mean()) ** 2 + 0.02
    for share, looks in ((0.15, 4), (0.01, 4), (0.06, 1)):
        flood = patches(rng, truth.shape, share) & (power[0] > 0.4)
        dates = [p * rng.gamma(looks, 1 / looks, p.shape) for p in (power, np.where(flood, 0.12 * power, power))]
        for unit, convert in {"power": np.asarray, "amplitude": np.sqrt, "dB": lambda p: 10 * np.log10(p)}.items():
            yield f"{looks}-look {unit}, {share:.0%} flooded", (convert(dates[0]), convert(dates[1]), 1 + flood)


def unchanged(data: Path) -> None:
    """The % that is called change, under noise of 5%, 20% and 50% of each band's standard deviation."""
    for name, scene, _ in real_scenes(data):
        maps = (
            hemseg.detect_change(scene, relit(np.random.default_rng(0), scene, n)).label.values
            for n in (0.05, 0.2, 0.5)
        )
        print(f"{name:24}", *(f"{100 * (labels[labels > 0] == 2).mean():7.3f}" for labels in maps), flush=True)


def pasted(data: Path) -> None:
    """A tenth of the ground is replaced. In %: change found outside it; then, of the pixels whose class changed, those
    that get the right new class, by the first date's map and by the reference.
    """
    for name, scene, truth in real_scenes(data):
        rng = np.random.default_rng(0)
        where = patches(rng, truth.shape, 0.1)
        after = relit(rng, np.where(where, elsewhere(scene), scene), 0.1)
        result = hemseg.detect_change(scene, after, truth)[["before", "after"]].compute()
        first, second, mapped = (
            result.before.values,
            result.after.values,
            hemseg.Segmenter().fit(scene, truth).predict(scene),
        )
        figures = [(first != second)[~where & (first > 0)].mean()]
        for classes in (mapped, truth):
            changed = where & (first > 0) & (classes > 0) & (elsewhere(classes) > 0) & (classes != elsewhere(classes))
            figures.append((second == elsewhere(classes))[changed].mean() if changed.sum() >= 100 else np.nan)
        print(f"{name:24}", *(f"{100 * figure:7.2f}" for figure in figures), flush=True)


def choices(data: Path) -> None:
    """Kappa under each alternative; then each pair's kappa under the one that is best on the other pairs."""
    cases = real_pairs(data)
    rows = {"default": [kappa(case) for case in cases.values()]}
    for (module, name), values in ALTERNATIVES.items():
        for number, value in enumerate(values, 1):
            with patch.object(module, name, value):
                rows[f"{name} {number}"] = [kappa(case) for case in cases.values()]
    table = np.array(list(rows.values()))
    rows["leave one pair out"] = table[(table.sum(1, keepdims=True) - table).argmax(0), range(len(cases))].tolist()
    for name, row in rows.items():
        print(f"{name:24}", *(f"{value:6.1f}" for value in (*row, np.mean(row))))


def main(data: Path, study: str) -> None:
    logging.disable(logging.WARNING)
    if study in ("real", "generated"):
        for name, case in real_pairs(data).items() if study == "real" else generated_pairs(data):
            print(f"{name:32}{kappa(case):6.1f}", flush=True)
    else:
        {"unchanged": unchanged, "pasted": pasted, "choices": choices}[study](data)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
