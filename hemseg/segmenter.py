"""The estimator that users hold."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from hemseg.errors import HemsegError
from hemseg.io.labels.samples import open_samples
from hemseg.io.read.adapters import as_scene
from hemseg.io.read.bands.matching import match_bands
from hemseg.learning import fitting
from hemseg.learning.options import FitOptions
from hemseg.learning.settings import Settings
from hemseg.model.checks import check_scene
from hemseg.settings import declared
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
    classifier : "forest"; a scikit-learn classifier with `predict_proba`; or "precomputed", if the scene's bands
        are class probabilities.
    refine : after training on samples, let EM learn from the unlabelled pixels too.
    em_pixels : how many pixels EM reads, or "all".
    max_iter, tol : EM stops when no parameter moves by `tol` standard deviations, or after `max_iter` iterations.
    tile : the side of a tile, in pixels. By default, what fits in memory.
    random_state : the seed of every random choice.
    """

    legend_ = _fitted("legend", "The classes' codes, names and colours.")
    classes_ = _fitted("legend.codes", "The class codes, ascending.")
    bands_ = _fitted("bands", "The band names.")
    means_ = _fitted("means", "(class, band) means, in physical units.")
    covariances_ = _fitted("covariances", "(class, band, band) covariances, in physical units.")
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
        several = isinstance(scene, list | tuple) and not all(isinstance(item, str | PathLike) for item in scene)
        first, *rest = map(self._as_scene, scene if several else [scene])
        scenes = [first, *(match_bands(first.bands, other) for other in rest)]
        settings = self._settings(scenes)
        self._check_mode(samples is not None)
        if samples is None:
            count = None if self.n_classes in ("auto", None) else int(self.n_classes or 0)
            self.model_ = fitting.fit_without_samples(scenes, count, settings)
            return self
        sources = samples if several and isinstance(samples, list | tuple) else [samples] * len(scenes)
        if len(sources) != len(scenes):
            raise HemsegError(f"there are {len(scenes)} scenes but {len(sources)} sets of samples; give one for each")
        labels = [open_samples(source, like=each) for source, each in zip(sources, scenes, strict=True)]
        names = labels[0].legend.names
        if self.classifier == "precomputed" and {*map(str.casefold, names)} <= {*map(str.casefold, first.bands)}:
            scenes = [match_bands(names, each) for each in scenes]
        self.model_ = fitting.fit_to_samples(scenes, labels, settings, self.refine)
        return self

    def adapt(self, scene: Any) -> "Segmenter":
        """A copy whose classes EM has moved to fit another scene, such as another date's."""
        matched = self._matched(scene)
        adapted = Segmenter(**self.get_params(deep=False))
        adapted.model_ = fitting.adapt_to(self.model_, matched, self._settings([matched]))
        return adapted

    def segment(self, scene: Any, *, outliers: bool = False, force: bool = False) -> "xr.Dataset":
        """A lazy Dataset of `label` (y, x), `probability` (class, y, x), `entropy` and, on request, `outlier`.

        Computing it fails if the model plainly does not fit the scene, unless `force` is set.
        """
        from hemseg.io.read.arrays import to_dataset
        from hemseg.model.guards import guarded

        job = self.job(scene, (*_LAYERS, "outlier") if outliers else _LAYERS)
        result = to_dataset(job, like=scene)
        return result if force else guarded(result, self.model_, job.scene)

    def check(self, scene: Any) -> None:
        """Raise `HemsegError` if the model plainly does not fit `scene`."""
        matched = self._matched(scene)
        check_scene(self.model_, matched)

    def job(self, scene: Any, layers: Sequence[str] = _LAYERS, context: bool = True) -> Job:
        """The tile-by-tile work behind `segment`. Without `context`, each pixel is classified alone."""
        matched = self._matched(scene)
        declared(FitOptions)["tile"].check(self.tile)
        return (self.model_ if context else self.model_.without_context()).job(matched, layers, self.tile)

    def save(self, path: str | Path) -> None:
        """Write the fitted model as JSON, replacing any file there."""
        from hemseg.model.files import save_model

        self._require_fitted()
        plain = {name: value for name, value in self.get_params(deep=False).items() if name != "tile"}
        if not isinstance(self.classifier, str):
            plain["classifier"] = None
        save_model(self.model_, plain, Path(path))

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
        nested = getattr(self.classifier, "get_params", dict)() if deep else {}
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
        return match_bands(self.bands_, self._as_scene(scene, self.model_.reading))

    def _as_scene(self, data: Any, like: Reading | None = None) -> Scene:
        return as_scene(data, self.classifier != "precomputed", like)

    def _settings(self, scenes: Sequence[Scene]) -> Settings:
        for each in declared(FitOptions).values():
            each.check(getattr(self, each.name))
        if not (self.classifier in (None, "forest", "precomputed") or hasattr(self.classifier, "predict_proba")):
            raise HemsegError(
                f"classifier is {self.classifier!r}, but must be 'forest' or 'precomputed', or have predict_proba"
            )
        full = (max(max(scene.grid.shape) for scene in scenes) - 1).bit_length()
        paper = self.preset == "paper"
        return Settings(
            paper=paper,
            levels=None if self.levels == "auto" else full if self.levels == "full" else min(int(self.levels), full),
            alpha=self.alpha,
            beta=self.beta,
            learn_prior=self.learn_prior,
            diagonal=self.covariance == "diagonal" or (paper and self.covariance is None),
            classifier=self.classifier,
            em_pixels=None if self.em_pixels == "all" else int(self.em_pixels),
            max_iter=self.max_iter,
            tol=self.tol,
            seed=int(self.random_state),
        )

    def _check_mode(self, has_samples: bool) -> None:
        precomputed, clustering = self.classifier == "precomputed", self.n_classes is not None
        conflicts = {
            "give samples or a number of classes, not both": has_samples and clustering,
            "give samples to train on, or a number of classes to find": not (has_samples or clustering or precomputed),
            "a classifier needs samples, not a number of classes": clustering and self.classifier is not None,
            "the paper's preset takes no classifier": self.preset == "paper" and self.classifier is not None,
            "refining needs samples to train on, and no number of classes": self.refine and not has_samples,
            "refining reads a number of pixels, not all": self.refine and self.em_pixels == "all",
            "only EM learns the prior; cluster, or refine": self.learn_prior and not (clustering or self.refine),
            'only the default and "forest" models can be refined': self.refine
            and self.classifier not in (None, "forest"),
        }
        for message, found in conflicts.items():
            if found:
                raise HemsegError(message)
