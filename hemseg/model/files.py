"""Model files: versioned JSON that is checked in full on loading, since kernels trust its shapes and indices."""

import base64
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, ValidationError

from hemseg import __version__
from hemseg.classifiers.mixture import Mixture
from hemseg.classifiers.network import Network
from hemseg.classifiers.trees import Estimator, Forest, Precomputed
from hemseg.errors import HemsegError, import_extra
from hemseg.features.pixels import Features
from hemseg.inference.calibration import CUE_FLOORS
from hemseg.inference.hybrid import Prior
from hemseg.io.write.targets import appearing_whole
from hemseg.legend import Legend
from hemseg.model.leaves import Classifier, Leaves
from hemseg.model.model import Model, Reference

VERSION = 1
_MAX_UNPACKED = 1 << 30


def _numbers(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value, np.float64)
    except TypeError as error:
        raise ValueError("must be numbers") from error
    if not np.isfinite(array).all():
        raise ValueError("must be finite numbers")
    return array


def _pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 3)).decode()


def _unpack(text: str) -> bytes:
    return zlib.decompressobj().decompress(base64.b64decode(text), _MAX_UNPACKED)


Array = Annotated[np.ndarray, PlainValidator(_numbers), PlainSerializer(np.ndarray.tolist)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", from_attributes=True, allow_inf_nan=False)


class _Class(_Table):
    code: int
    name: str
    colour: str = Field(pattern="^#[0-9a-fA-F]{6}$")


class _Prior(_Table):
    levels: int
    betas: tuple[float, ...]
    coupling: float
    draws: int = Field(ge=0, le=10_000)
    coarse_sweeps: int = Field(ge=0, le=100)
    pixel_sweeps: int = Field(ge=0, le=100)
    seed: int = Field(ge=0, lt=2**32)


class _Features(_Table):
    centre: Array
    projection: Array
    dark: Array | None
    knee: Array | None


class _Mixture(_Table):
    owners: list[int] = Field(min_length=1)
    weights: Array
    means: Array
    covariances: Array
    tails: float = Field(ge=0)


class _Reference(_Table):
    medians: Array
    spreads: Array
    ranges: Array
    typical_distance: float = Field(gt=0)
    outlier_distance: float


class _Network(_Table):
    kind: Literal["network"] = "network"
    hidden: Array
    output: Array

    def build(self, bands: int, inputs: int, classes: int) -> Classifier:
        units = self.hidden.size // (inputs + 1)
        _require_shapes(self, hidden=(units, inputs + 1), output=(classes, units + 1))
        return Network(self.hidden, self.output)


class _Forest(_Table):
    """`Forest`'s arrays, little-endian, deflated and in base 64."""

    kind: Literal["forest"] = "forest"
    on_features: bool
    roots: str
    inputs: str
    thresholds: str
    children: str
    votes: str

    @staticmethod
    def types() -> dict[str, str]:
        return {"roots": "<u4", "inputs": "<u4", "thresholds": "<f4", "children": "<u4", "votes": "<f4"}

    @classmethod
    def of(cls, forest: Forest) -> "_Forest":
        packed = {name: _pack(getattr(forest, name).astype(kind).tobytes()) for name, kind in cls.types().items()}
        return cls.model_validate(packed | {"on_features": forest.on_features})

    def build(self, bands: int, inputs: int, classes: int) -> Classifier:
        roots, tested, thresholds, children, votes = (
            np.frombuffer(_unpack(getattr(self, name)), kind).copy() for name, kind in self.types().items()
        )
        nodes = np.arange(len(tested))
        children, votes = children.reshape(len(nodes), 2), votes.reshape(-1, classes)
        forest = Forest(roots, tested, thresholds.reshape(len(nodes)), children, votes, self.on_features)
        onward = np.where(forest.leaves, children[:, 1] == nodes, children.min(1) > nodes)  # so every walk ends
        columns = 2 * inputs - 1 if self.on_features else bands
        inside = max(roots.max(), children.max()) < len(nodes) and tested.max() < columns
        if not (onward.all() and inside and len(votes) == forest.leaves.sum() and ((votes >= 0) & (votes <= 1)).all()):
            raise ValueError("the forest's nodes do not form trees")
        return forest


class _Estimator(_Table):
    """A skops archive. Only the types that skops trusts by default are ever built."""

    kind: Literal["scikit-learn"] = "scikit-learn"
    archive: str

    @classmethod
    def of(cls, estimator: Estimator) -> "_Estimator":
        skops = import_extra("skops.io", "skops")
        archive = skops.dumps(estimator.fitted)
        if untrusted := skops.get_untrusted_types(data=archive):
            raise HemsegError(
                f"this classifier cannot be saved, since loading it would run {', '.join(untrusted)}; "
                'use "forest" or another classifier, or save its probabilities and use "precomputed"'
            )
        return cls(archive=_pack(archive))

    def build(self, bands: int, inputs: int, classes: int) -> Classifier:
        skops = import_extra("skops.io", "skops")
        try:
            fitted = skops.loads(_unpack(self.archive))
            fits = len(fitted.classes_) == classes and fitted.n_features_in_ == bands
        except Exception as error:  # an archive can be wrong in as many ways as it has types
            raise ValueError(f"its classifier cannot be loaded: {error}") from error
        if not fits:
            raise ValueError("its classifier has other classes or bands")
        return Estimator(fitted)


class _Precomputed(_Table):
    kind: Literal["precomputed"] = "precomputed"

    def build(self, bands: int, inputs: int, classes: int) -> Classifier:
        if bands != classes:
            raise ValueError("precomputed probabilities need one band for each class")
        return Precomputed()


class _Header(BaseModel):
    format: Literal["hemseg model"]
    version: int


class _File(_Table, _Header):
    written_by: str
    parameters: dict[str, bool | int | float | str | None]
    bands: tuple[str, ...] = Field(min_length=1)
    classes: list[_Class]
    supervised: bool
    means: Array
    covariances: Array | None
    prior: _Prior
    features: _Features
    mixture: _Mixture
    offsets: Array
    trust: float = Field(ge=0, le=1)
    assumed: Array | None
    classifier: Annotated[_Network | _Forest | _Estimator | _Precomputed, Field(discriminator="kind")] | None
    calibration: Array | None
    reference: _Reference
    converged: bool
    history: list[dict[str, float]]
    record: dict[str, Any]

    def build(self) -> Model:
        legend = Legend(*(tuple(getattr(each, name) for each in self.classes) for name in ("code", "name", "colour")))
        k, b = len(legend), len(self.bands)
        d, j = self.features.projection.size // b, len(self.mixture.owners)
        _require_shapes(self, means=(k, b), covariances=(k, b, b), offsets=(k,), assumed=(k,))
        _require_shapes(self, calibration=(len(CUE_FLOORS) + k,))
        _require_shapes(self.features, centre=(b,), projection=(d, b), dark=(d,), knee=(d,))
        _require_shapes(self.mixture, weights=(j,), means=(j, d), covariances=(j, d, d))
        _require_shapes(self.reference, medians=(b,), spreads=(b,), ranges=(2, b))
        mixture = replace(Mixture(**dict(self.mixture)), owners=np.array(self.mixture.owners))
        if self.mixture.owners != sorted(self.mixture.owners) or set(self.mixture.owners) != set(range(k)):
            raise ValueError("owners must ascend through every class")
        if mixture.weights.min() <= 0 or (self.features.knee is not None and self.features.knee.min() <= 0):
            raise ValueError("weights and knees must be positive")
        np.linalg.cholesky(mixture.covariances)
        features = Features(**dict(self.features))
        classifier = self.classifier.build(b, features.n_inputs, k) if self.classifier else None
        return Model(
            legend=legend,
            leaves=Leaves(features, mixture, self.offsets, classifier, self.trust, self.assumed),
            prior=Prior(**dict(self.prior)),
            reference=Reference(**dict(self.reference)),
            **{name: getattr(self, name) for name in _AS_THEY_ARE},
        )


_AS_THEY_ARE = ("bands", "supervised", "means", "covariances", "calibration", "converged", "history", "record")


def _require_shapes(table: _Table, **shapes: tuple[int, ...]) -> None:
    for name, shape in shapes.items():
        if (array := getattr(table, name)) is not None and array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, but must have {shape}")


def _stored(classifier: Classifier | None) -> _Table | None:
    match classifier:
        case Network():
            return _Network.model_validate(classifier)
        case Forest():
            return _Forest.of(classifier)
        case Estimator():
            return _Estimator.of(classifier)
    return _Precomputed() if classifier else None


def save_model(model: Model, parameters: dict[str, Any], path: Path) -> None:
    legend, leaves = model.legend, model.leaves
    rows = zip(legend.codes, legend.names, legend.colours, strict=True)
    contents = {name: getattr(model, name) for name in (*_AS_THEY_ARE, "prior", "reference")} | {
        "format": "hemseg model",
        "version": VERSION,
        "written_by": f"hemseg {__version__}",
        "parameters": {name: np.asarray(value).item() for name, value in parameters.items()},
        "classes": [_Class(code=code, name=name, colour=colour) for code, name, colour in rows],
        "features": leaves.features,
        "mixture": asdict(leaves.mixture) | {"owners": leaves.mixture.owners.tolist()},
        "offsets": leaves.offsets,
        "trust": leaves.trust,
        "assumed": leaves.assumed,
        "classifier": _stored(leaves.classifier),
    }
    text = _File.model_validate(contents).model_dump_json(indent=1)
    with appearing_whole(path) as draft:
        draft.write_text(text + "\n", "utf-8")


def load_model(path: Path) -> tuple[Model, dict[str, Any]]:
    """The model, and the parameters of the `Segmenter` that fitted it."""
    try:
        text = path.read_text("utf-8-sig")
        version = _Header.model_validate_json(text).version
    except OSError as error:
        raise HemsegError(f"cannot read the model {path}: {error.strerror}") from error
    except ValueError as error:
        raise HemsegError(f"{path} is not a whole hemseg model in UTF-8 JSON; make one with --save-model") from error
    if version != VERSION:
        raise HemsegError(f"{path} has format version {version}, and this hemseg reads {VERSION}; upgrade hemseg")
    try:
        stored = _File.model_validate_json(text)
        return stored.build(), stored.parameters
    except ValidationError as error:
        first = error.errors()[0]
        raise HemsegError(
            f"the model {path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from error
    except (ValueError, zlib.error) as error:
        raise HemsegError(f"cannot use the model {path}: {error}") from error
