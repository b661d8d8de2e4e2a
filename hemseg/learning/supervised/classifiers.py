"""Train the classifiers that can stand beside the class densities: the small network, forests, or a user's own."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hemseg.classifiers.network import Network
from hemseg.classifiers.trees import Estimator, Forest
from hemseg.errors import HemsegError
from hemseg.features.pixels import ROUGHEST
from hemseg.model.leaves import Classifier

_UNITS = 32
_BATCH = 128
_STRAYS, _ON_EDGES = 24, 6
_STEPS = 400
_RATE = 0.02
_TREES = 60
_FOREST_PIXELS = 24_000


class Trained(NamedTuple):
    """A classifier, and the class frequencies that its probabilities assume."""

    classifier: Classifier
    frequencies: np.ndarray


def _draw_chances(classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Chances that draw each class by the root of its size, so that rare ones are seen without ruling the fit."""
    chances = (np.sqrt(totals) / np.maximum(np.bincount(classes, minlength=len(totals)), 1))[classes]
    return chances / chances.sum()


def train_networks(
    table: np.ndarray, own: int, classes: np.ndarray, totals: np.ndarray, subsets: Sequence[np.ndarray], seed: int
) -> list[Trained]:
    """One network for each subset of the (pixel, input) rows, whose first `own` inputs are the pixel's.

    They train side by side, which shares the overhead.
    """
    rng = np.random.default_rng(seed)
    mean, whiten = _whitening(table, _draw_chances(classes, totals))
    draws = [rng.choice(rows, (_STEPS, _BATCH), p=_draw_chances(classes[rows], totals)) for rows in subsets]
    hidden = rng.normal(size=(table.shape[1] + 1, _UNITS)) / np.sqrt(table.shape[1])
    hidden[-1] = rng.normal(0, 0.5, _UNITS)
    rows = np.stack(draws, 1)
    batches = _batches(table, own, rows, mean, whiten, rng)
    decay = 2e-4 + 4 / len(table)
    hiddens, outputs = _adam(batches, classes[rows], hidden, len(totals), decay)
    unfold = np.block([[whiten, np.zeros((len(whiten), 1))], [-mean @ whiten, 1]])
    return [
        Trained(Network((unfold @ h).T, o.astype(np.float64)), np.sqrt(totals))
        for h, o in zip(hiddens, outputs, strict=True)
    ]


def _batches(
    table: np.ndarray, own: int, rows: np.ndarray, mean: np.ndarray, whiten: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """For each step, (network, batch, input + 1). Some pixels get another's surroundings, as those of a stream have.

    A few small polygons show their own texture more than their class's, so the fewer the pixels, the more swap theirs.
    Samples also avoid edges, where any class may be as rough as can be, so a few pixels get a texture at random.
    """
    swapped = slice(_BATCH - round(_BATCH * 0.6 / (1 + len(table) / 1000)), None)
    centred = (table - mean).astype(np.float32)
    whiten = np.c_[whiten, np.zeros(len(whiten))].astype(np.float32)
    for step in rows:
        batch = centred[step]
        batch[:, :_STRAYS, own:] = batch[:, _BATCH - _STRAYS :, own:]
        batch[:, swapped, 2 * own :] = np.roll(batch[:, swapped, 2 * own :], 1, axis=1)
        batch[:, :_ON_EDGES, 2 * own :] = rng.uniform(0, ROUGHEST, (len(batch), _ON_EDGES, 1)) - mean[2 * own :]
        inputs = batch @ whiten
        inputs[..., -1] = 1
        yield inputs


def _whitening(table: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standardise, and decorrelate as far as the sample allows: faint directions mislead a small one."""
    mean = weights @ table
    covariance = ((table - mean).T * weights) @ (table - mean)
    scale = np.sqrt(covariance.diagonal() + 1e-6)
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    damped = variances.clip(0) + max(4000 / len(table), 0.02)
    gains = 1 / np.sqrt(damped * max(np.mean(variances / damped), 1e-6))
    return mean, (axes * gains) @ axes.T / scale[:, None]


def _adam(
    batches: Iterator[np.ndarray], classes: np.ndarray, start: np.ndarray, n_classes: int, decay: float
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise cross-entropy. `classes` is (step, network, batch); gives each network's two weight matrices."""
    networks = classes.shape[1]

    def layers(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cut = networks * start.size
        return flat[:cut].reshape(networks, *start.shape), flat[cut:].reshape(networks, n_classes, _UNITS + 1)

    size = networks * (start.size + n_classes * (_UNITS + 1))
    weights, slope, drift, energy, decays = np.zeros((5, size), np.float32)
    (hidden, output), (hidden_slope, output_slope) = layers(weights), layers(slope)
    hidden[:] = start
    layers(decays)[0][:, :-1] = layers(decays)[1][:, :, :-1] = decay * _BATCH
    units = np.ones((networks, _UNITS + 1, _BATCH), np.float32)
    each_network, each_pixel = np.ogrid[:networks, :_BATCH]
    for step, (batch, truth) in enumerate(zip(batches, classes, strict=True), 1):
        np.maximum(hidden.mT @ batch.mT, 0, out=units[:, :-1])
        errors = output @ units
        errors = np.exp(np.maximum(errors - errors.max(1, keepdims=True), -30))
        errors /= errors.sum(1, keepdims=True)
        errors[each_network, truth, each_pixel] -= 1
        np.matmul(errors, units.mT, out=output_slope)
        np.matmul(batch.mT, ((output[:, :, :-1].mT @ errors) * (units[:, :-1] > 0)).mT, out=hidden_slope)
        slope += decays * weights
        drift += 0.1 * (slope - drift)
        energy += 0.01 * (slope * slope + 1e-10 - energy)
        rate = _RATE * (1 - (step - 1) / len(classes)) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        weights -= rate * drift / np.sqrt(energy)
    return hidden, output


def train_estimator(
    choice: Any, table: np.ndarray, classes: np.ndarray, codes: Sequence[int], totals: np.ndarray, seed: int
) -> Trained:
    """Train "forest", or a copy of a scikit-learn classifier, on a bounded sample of (pixel, input) rows."""
    from sklearn.base import clone
    from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

    counts = np.bincount(classes)
    quotas = np.maximum(
        _FOREST_PIXELS * np.sqrt(totals) / np.sqrt(totals).sum(), 100 if len(table) > _FOREST_PIXELS else counts
    )
    kept = np.random.default_rng(seed).random(len(table)) < (quotas / counts)[classes]
    ours = isinstance(choice, str)
    leaf = 1 + int(kept.sum()) // 8000
    estimator = ExtraTreesClassifier(_TREES, min_samples_leaf=leaf, random_state=seed) if ours else clone(choice)
    if not ours:
        unseeded = [
            key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, seed))
    estimator.fit(table[kept], np.array(codes)[classes[kept]])
    if list(estimator.classes_) != list(codes):
        raise HemsegError(
            f"the classifier knows classes {list(estimator.classes_)}, but the samples have {list(codes)}"
        )
    frequencies = np.bincount(classes[kept])
    if type(estimator) in (ExtraTreesClassifier, RandomForestClassifier):
        return Trained(Forest.of([tree.tree_ for tree in estimator.estimators_], on_features=ours), frequencies)
    return Trained(Estimator(estimator), frequencies)
