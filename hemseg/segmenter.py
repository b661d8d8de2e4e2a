"""The estimator that users hold."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from hemseg.classifiers.registry import classifier_type
from hemseg.errors import HemsegError
from hemseg.io.labels.samples import open_samples
from hemseg.io.read.adapters import as_scene, is_file, is_one_scene
from hemseg.io.read.bands.matching import match_bands
from hemseg.io.write.targets import appearing_whole
from hemseg.learning import fitting
from hemseg.learning.options import FitOptions
from hemseg.legend import name_key
from hemseg.model.checks import check_scene
from hemseg.samples.base import UNLABELLED, Samples
from hemseg.settings import declared
from hemseg.tiling.execution import map_tiles
from hemseg.tiling.grid import Window
from hemseg.tiling.job import Job
from hemseg.tiling.scene import Reading, Scene

if TYPE_CHECKING:
    import xarray as xr

_NOT_FITTED = "this Segmenter is not fitted; call fit, or Segmenter.load"
_LAYERS = ("label", "probability", "entropy")


def _fitted(path: str, doc: str) -> Any:
    def get(self: "Segmenter") -> Any:
        if not hasattr(self, "model_"):
            raise AttributeError(_NOT_FITTED)
        return attrgetter(path)(self.model_)

    return property(get, doc=doc)


@dataclass(eq=False, repr=False)
class Segmenter(FitOptions):
    """Classify scenes with Chardin and Pérez's hybrid Markov model.

    It keeps scikit-learn's habits without importing it, which would take longer than a small scene does.

    Parameters
    ----------
    n_classes : 2 to 255, or "auto". For fits without samples.
    preset : "default", or "paper" for the paper's model alone.
    levels : N, the depth of the quadtrees: a number, "full" for one tree, or "auto".
    alpha, beta : the paper's Potts weights, on the coarse grid and in the trees.
    learn_prior : estimate `alpha` and `beta` by EM.
    covariance : "full" or "diagonal". By default full, and diagonal for the paper's model.
    classifier : "network", the default; "forest"; a scikit-learn classifier with `predict_proba`; or
        "precomputed", if the scene's bands are class probabilities.
    refine : after training on samples, let EM learn from the unlabelled pixels too.
    em_pixels : how many pixels EM reads, or "all".
    max_iter, tol : EM stops when no parameter moves by `tol` standard deviations, or after `max_iter` iterations.
    tile : the side of a tile, in pixels. By default, what fits in memory.
    random_state : the seed of every random choice.
    smoothing : how much context counts, from 0, which classifies each pixel alone, to 8. It can be changed after a fit.
    priors : "samples" if a class's share of the samples counts, or "equal".

    Examples
    --------
    >>> model = hemseg.Segmenter().fit("scene.tif", "training.tif")
    >>> model.classes_
    (1, 2, 3, 4, 5)
    >>> model.predict("scene.tif").shape
    (512, 512)
    >>> model.score("scene.tif", "truth.tif") > 0.95
    True
    >>> model.predict_proba("scene.tif").shape
    (5, 512, 512)
    >>> list(model.segment("scene.tif"))
    ['label', 'probability', 'entropy']
    >>> model.save("model.json")
    >>> saved = hemseg.Segmenter.load("model.json").set_params(smoothing=2)
    >>> saved.get_params()["smoothing"]
    2
    >>> hazy = hemseg.open_scene("scene.tif") + 0.2
    >>> saved.adapt(hazy).check(hazy)
    """

    legend_ = _fitted("legend", "The classes' codes, names and colours.")
    classes_ = _fitted("legend.codes", "The class codes, ascending.")
    bands_ = _fitted("bands", "The band names.")
    means_ = _fitted("means", "(class, band) means, in physical units.")
    covariances_ = _fitted("covariance_matrices", "(class, band, band) covariances, in physical units.")
    levels_ = _fitted("prior.levels", "N, the depth of the quadtrees.")
    alpha_ = _fitted("prior.alpha", "The paper's α.")
    betas_ = _fitted("prior.betas", "β by level from the pixels up; the last serves all higher levels.")
    supervised_ = _fitted("supervised", "False if the classes are clusters.")
    converged_ = _fitted("converged", "False if EM stopped at `max_iter`.")
    history_ = _fitted("history", "A row for each EM iteration.")
    evidence_ = _fitted("record", "What was chosen from the data, and the figures behind each choice.")

    @property
    def n_iter_(self) -> int:
        return len(self.history_)

    def fit(self, scene: Any, samples: Any = None) -> Self:
        """Learn classes from `samples`, or without them find `n_classes` clusters.

        `scene` is an array, xarray object or path, or a list of arrays or xarray objects to fit as one; `samples`
        is then a list too. Samples are anything that `open_samples` takes or gives.
        """
        several = isinstance(scene, list | tuple) and not (
            all(map(is_file, scene)) or (is_one_scene(scene) and not isinstance(samples, list | tuple))
        )
        first, *rest = map(self._as_scene, scene if several else [scene])
        scenes = [first, *(match_bands(first.records, other) for other in rest)]
        options = self._options(scenes)
        self._check_mode(samples is not None)
        if samples is None:
            self.model_ = fitting.fit_model(scenes, None, options)
            return self
        sources = samples if several and isinstance(samples, list | tuple) else [samples] * len(scenes)
        if len(sources) != len(scenes):
            raise HemsegError(f"there are {len(scenes)} scenes but {len(sources)} sets of samples; give one for each")
        labels = [open_samples(source, like=each) for source, each in zip(sources, scenes, strict=True)]
        bands, names = {name_key(band): band for band in first.bands}, list(map(name_key, labels[0].legend.names))
        if self.takes_probabilities and bands.keys() >= set(names):
            scenes = [match_bands([bands[name] for name in names], each) for each in scenes]
        self.model_ = fitting.fit_model(scenes, labels, options)
        return self

    def adapt(self, scene: Any) -> "Segmenter":
        """A copy whose classes EM has moved to fit another `scene`, such as another date's."""
        matched = self._matched(scene)
        adapted = Segmenter(**self.get_params(deep=False))
        adapted.model_ = fitting.adapt_model(self.model_, matched, self._options([matched]))
        return adapted

    def segment(
        self,
        scene: Any,
        *,
        outliers: bool = False,
        observations: bool = False,
        min_area: float | None = None,
        force: bool = False,
    ) -> "xr.Dataset":
        """A lazy Dataset of `label` (y, x), `probability` (class, y, x) and `entropy`.

        Parameters
        ----------
        scene : a path, a list of paths, or an array or xarray object.
        outliers : add `outlier`, which is 1 where a pixel fits no class.
        observations : add `observations`, the number of dates or bands that each pixel has.
        min_area : merge patches under this many hectares into their neighbours. The labels are then computed at once.
        force : go on even if the model plainly does not fit the scene. Otherwise computing the result fails.
        """
        from hemseg.io.read.arrays import to_dataset
        from hemseg.model.guards import guarded

        job = self.job(scene, (*_LAYERS, *["outlier"] * outliers, *["observations"] * observations))
        result = to_dataset(job, like=scene)
        if min_area:
            from hemseg.delivery.sieve import sieved_labels

            if not force:
                self.check(job.scene)
            result["label"].data = sieved_labels(job, min_area)
        return result if force else guarded(result, self.model_, job.scene)

    def predict(self, scene: Any) -> np.ndarray:
        """The (y, x) class codes of `scene`, computed at once. Nodata is `legend_.nodata`."""
        return self._computed(scene, "label")

    def predict_proba(self, scene: Any) -> np.ndarray:
        """The (class, y, x) probabilities of `scene`, computed at once. Nodata is NaN."""
        return self._computed(scene, "probability")

    def score(self, scene: Any, samples: Any) -> float:
        """The share of the pixels that `samples` label which get their class. Give samples that the fit never saw.

        For intervals, figures by class, and clusters, use `hemseg.assess`.
        """
        self._require_fitted()
        if not self.supervised_:
            raise HemsegError("clusters have no classes to be right about; score them with hemseg.assess")
        job = self.job(scene, ("label",))
        self.check(job.scene)
        truth = open_samples(samples, like=job.scene)
        by_name = dict(zip(map(name_key, self.legend_.names), self.classes_, strict=True))
        named = not truth.coded or any(name_key(each) in by_name for each in truth.legend.given_names.values())
        codes = np.array(
            [by_name.get(name_key(name), -1) for name in truth.legend.names] if named else truth.legend.codes
        )
        right, scored = np.sum(list(map_tiles(partial(_agreement, job, truth, codes), list(truth.counts))), 0)
        if not scored or not np.isin(codes, self.classes_).any():
            raise HemsegError(f"{truth.name} shares no class with the model, or labels only nodata")
        return float(right / scored)

    def _computed(self, scene: Any, name: str) -> np.ndarray:
        job = self.job(scene, (name,))
        self.check(job.scene)
        layer, windows = job.layers[0], job.windows()
        values = np.empty((*([len(layer.bands)] if layer.bands else []), *job.scene.grid.shape), layer.dtype)
        for window, tile in zip(windows, map_tiles(job.compute, windows), strict=True):
            values[..., *window.slices] = tile[name]
        return values

    def check(self, scene: Any) -> None:
        """Raise `HemsegError` if the model plainly does not fit `scene`."""
        matched = self._matched(scene)
        check_scene(self.model_, matched)

    def job(self, scene: Any, layers: Sequence[str] = _LAYERS, context: bool = True) -> Job:
        """The tile-by-tile work behind `segment`. Without `context`, each pixel is classified alone."""
        matched = self._matched(scene)
        for name in ("tile", "smoothing"):
            declared(FitOptions)[name].check(getattr(self, name))
        return self.model_.smoothed(self.smoothing if context else 0).job(matched, layers, self.tile)

    def save(self, path: str | Path) -> None:
        """Write the fitted model to `path` as JSON, replacing any file there."""
        from hemseg.model.files import model_text

        self._require_fitted()
        parameters = self.get_params(deep=False) | ({} if isinstance(self.classifier, str) else {"classifier": None})
        plain = {name: np.asarray(value).item() for name, value in parameters.items() if name != "tile"}
        text = model_text(self.model_, plain)
        with appearing_whole(Path(path)) as draft:
            draft.write_text(text, "utf-8")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what `save` wrote. This never runs code from the file."""
        from hemseg.model.files import load_model

        model, parameters = load_model(Path(path))
        segmenter = cls().set_params(**parameters)
        segmenter.model_ = model
        return segmenter

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters = {field.name: getattr(self, field.name) for field in fields(self)}
        nested: dict[str, Any] = getattr(self.classifier, "get_params", dict)() if deep else {}
        return parameters | {f"classifier__{name}": value for name, value in nested.items()}

    def set_params(self, **parameters: Any) -> Self:
        for name, value in sorted(parameters.items()):
            if name not in self.get_params():
                raise HemsegError(f"Segmenter has no parameter {name!r}; it has {', '.join(self.get_params(False))}")
            if name.startswith("classifier__"):
                cast(Any, self.classifier).set_params(**{name.removeprefix("classifier__"): value})
            else:
                setattr(self, name, value)
        return self

    def changed_params(self) -> dict[str, Any]:
        """The parameters that are not at their defaults."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}

    def __repr__(self) -> str:
        return f"Segmenter({', '.join(f'{name}={value!r}' for name, value in self.changed_params().items())})"

    def _repr_html_(self) -> str | None:
        if not hasattr(self, "model_"):
            return None
        from hemseg.report.page import model_html

        facts = {"settings": repr(self), **self.evidence_["chosen"]}
        if self.history_:
            facts |= {"EM iterations": self.n_iter_, "converged": self.converged_}
        return model_html(self.legend_, self.bands_, self.means_, facts)

    def _require_fitted(self) -> None:
        if not hasattr(self, "model_"):
            raise HemsegError(_NOT_FITTED)

    def _matched(self, scene: Any) -> Scene:
        self._require_fitted()
        return match_bands(self.model_.reading.bands or self.bands_, self._as_scene(scene, self.model_.reading))

    def _as_scene(self, data: Any, like: Reading | None = None) -> Scene:
        return as_scene(data, not self.takes_probabilities, like)

    def _options(self, scenes: Sequence[Scene]) -> FitOptions:
        """The parameters, checked, with the full tree's depth worked out."""
        for each in declared(FitOptions).values():
            each.check(getattr(self, each.name))
        classifier_type(self.classifier)
        full = (max(max(scene.grid.shape) for scene in scenes) - 1).bit_length()
        levels = self.levels if self.levels == "auto" else full if self.levels == "full" else min(self.levels, full)
        return replace(FitOptions(**self.get_params(deep=False)), levels=levels)

    def _check_mode(self, has_samples: bool) -> None:
        precomputed, clustering = self.takes_probabilities, self.n_classes is not None
        conflicts = {
            "give samples or a number of classes, not both": has_samples and clustering,
            "give samples to train on, or a number of classes to find": not (has_samples or clustering or precomputed),
            "a classifier needs samples, not a number of classes": clustering and self.classifier is not None,
            "the paper's preset takes no classifier": self.preset == "paper" and self.classifier is not None,
            "refining needs samples to train on, and no number of classes": self.refine and not has_samples,
            "refining reads a number of pixels, not all": self.refine and self.em_pixels == "all",
            "only EM learns the prior; cluster, or refine": self.learn_prior and not (clustering or self.refine),
            "precomputed probabilities cannot be refined": self.refine and precomputed,
            "priors are the samples' shares, so they need samples": self.priors != "samples" and not has_samples,
        }
        for message, found in conflicts.items():
            if found:
                raise HemsegError(message)


def _agreement(job: Job, truth: Samples, codes: np.ndarray, window: Window) -> tuple[int, int]:
    """How many labelled pixels of a window get their class, given as `codes` by class index, and how many have data."""
    classes, labels = truth.read(window), job.compute(window)["label"]
    scored = (classes != UNLABELLED) & (labels != job.layers[0].nodata)
    return int((codes[classes[scored]] == labels[scored]).sum()), int(scored.sum())
