"""The classifiers that `--classifier` and model files can name."""

from typing import Any

import numpy as np

from hemseg.classifiers.base import Classifier, Examples
from hemseg.classifiers.network import Network
from hemseg.classifiers.precomputed import Precomputed
from hemseg.classifiers.scikit_learn import Estimator, fit_estimator
from hemseg.classifiers.trees import Forest
from hemseg.errors import HemsegError

CLASSIFIERS: dict[str, type[Classifier]] = {each.kind: each for each in (Network, Forest, Precomputed, Estimator)}


def classifier_type(choice: Any) -> type[Classifier]:
    """The type that a user's choice stands for: None for the default, a name, or a scikit-learn classifier."""
    names = [name for name in CLASSIFIERS if name != Estimator.kind]
    if hasattr(choice, "predict_proba"):
        return Estimator
    if choice is not None and choice not in names:
        raise HemsegError(f"classifier is {choice!r}, but must be one of {', '.join(names)}, or have predict_proba")
    return CLASSIFIERS[choice or Network.kind]


def train(choice: Any, examples: Examples) -> tuple[Classifier, np.ndarray]:
    """The fitted classifier, and the class frequencies that its probabilities assume."""
    kind = classifier_type(choice)
    return fit_estimator(choice, examples) if kind is Estimator else (kind.fit(examples), examples.frequencies)
