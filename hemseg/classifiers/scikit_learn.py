"""Any scikit-learn classifier. Forests and gradient boosting become plain arrays, and the rest stay as they are."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Any

import numpy as np

from hemseg.classifiers.base import Classifier, Examples
from hemseg.classifiers.trees import Forest
from hemseg.errors import HemsegError, import_extra
from hemseg.kernels.arrays import pack_bytes, unpack_bytes


def _archived(fitted: Any) -> str:
    skops = import_extra("skops.io", "skops")
    archive = skops.dumps(fitted)
    if untrusted := skops.get_untrusted_types(data=archive):
        raise HemsegError(
            f"this classifier cannot be saved, since loading it would run {', '.join(untrusted)}; "
            'use "forest" or another classifier, or save its probabilities and use "precomputed"'
        )
    return pack_bytes(archive)


def _restored(archive: str) -> Any:
    skops = import_extra("skops.io", "skops")
    try:
        return skops.loads(unpack_bytes(archive))
    except Exception as error:  # an archive can be wrong in as many ways as it has types
        raise ValueError(f"its classifier cannot be loaded: {error}") from error


class _AsArchive:
    """A model file holds an estimator as a skops archive, of which only the types that skops trusts are built."""

    def __get_pydantic_core_schema__(self, *_: Any) -> Any:
        from pydantic_core import core_schema

        writer = core_schema.plain_serializer_function_ser_schema(_archived)
        return core_schema.no_info_plain_validator_function(_restored, serialization=writer)


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimator(Classifier):
    """A `fitted` scikit-learn classifier, whose classes are the legend's, in order."""

    kind = "scikit-learn"

    fitted: Annotated[Any, _AsArchive()]

    def check(self, inputs: int, classes: int) -> None:
        found = len(getattr(self.fitted, "classes_", ())), getattr(self.fitted, "n_features_in_", None)
        if found != (classes, inputs):
            raise ValueError("its classifier has other classes or inputs")

    def probabilities(self, table: np.ndarray) -> np.ndarray:
        return self.fitted.predict_proba(table)


def fit_estimator(prototype: Any, examples: Examples) -> tuple[Classifier, np.ndarray]:
    """A copy of `prototype` fitted to classes 0 to K - 1, and the class frequencies that its probabilities assume."""
    from sklearn.base import clone

    estimator, assumed = clone(prototype), examples.frequencies.astype(float)
    for key, value in estimator.get_params().items():
        name = key.rpartition("__")[2]
        if name == "random_state" and value is None:
            estimator.set_params(**{key: examples.seed})
        elif name == "class_weight" and isinstance(value, dict):  # users give these by class code
            weights = [value.get(code, 1.0) for code in examples.codes]
            estimator.set_params(**{key: dict(enumerate(weights))})
            assumed = assumed * weights
        elif name == "class_weight" and str(value).startswith("balanced"):
            assumed = np.ones(len(assumed))
        elif name in ("priors", "class_prior") and value is not None:
            assumed = np.array(value, float)
    estimator.fit(examples.table, examples.classes)
    return _as_forest(estimator, examples) or Estimator(views=examples.views, fitted=estimator), assumed


def _as_forest(estimator: Any, examples: Examples) -> Forest | None:
    """The estimator as plain arrays, if it is made of trees and they give the same probabilities."""
    from sklearn import ensemble

    if type(estimator) in (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier):
        return Forest.of([tree.tree_ for tree in estimator.estimators_], views=examples.views)
    if type(estimator) is ensemble.GradientBoostingClassifier:
        rounds = [[_scaled(each.tree_, estimator.learning_rate) for each in trees] for trees in estimator.estimators_]
    elif type(estimator) is ensemble.HistGradientBoostingClassifier:  # it shows its trees nowhere else
        rounds = [[_from_histogram(each.nodes) for each in trees] for trees in getattr(estimator, "_predictors", [])]
    else:
        return None
    table = examples.table[:: 1 + len(examples.table) // 200]
    expected = estimator.predict_proba(table)
    if not rounds:
        return None
    forest = Forest.boosted(rounds, len(examples.codes), examples.views, table[0], np.log(expected[0] + 1e-300))
    return forest if np.allclose(forest.probabilities(table), expected, atol=1e-3) else None


def _scaled(tree: Any, rate: float) -> SimpleNamespace:
    parts = {name: getattr(tree, name) for name in ("children_left", "children_right", "feature", "threshold")}
    return SimpleNamespace(**parts, value=rate * tree.value)


def _from_histogram(nodes: np.ndarray) -> SimpleNamespace:
    return SimpleNamespace(
        children_left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
        children_right=nodes["right"].astype(np.int64),
        feature=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        value=nodes["value"][:, None, None],
    )
