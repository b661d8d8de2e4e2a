"""Bring the contents of an older model file to the next version, so that it computes what it did."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hemseg.kernels.arrays import unpack_bytes

Contents = dict[str, Any]


def _from_version_1(old: Contents) -> Contents:
    """Version 1 left eight constants to the code, and read its scene with no regard to quality bands."""
    features = old["features"] | {"clip": 1e6, "window": {"radius": 2, "smooth": 0.4, "roughest": 3.0}}
    classifiers = [_classifier_1(old["classifier"], old)] if old["classifier"] else []
    trust, offsets = old["trust"], old["offsets"]
    assumed = np.zeros(len(offsets)) if old["assumed"] is None else np.array(old["assumed"])
    mix = {"weights": [1 - trust, trust][: 1 + len(classifiers)], "offsets": np.subtract(offsets, trust * assumed)}
    reads_neighbours = any("window" in fields["views"] for each in classifiers for fields in each.values())
    calibration, covariances = old["calibration"], old["covariances"]
    model = {
        "legend": {f"{key}s": [each[key] for each in old["classes"]] for key in ("code", "name", "colour")},
        "ensemble": {
            "features": features,
            "mixture": old["mixture"],
            "classifiers": [],
            "mix": mix,
            "alone": {"weights": [1.0, 0.0], "offsets": offsets} if reads_neighbours else mix,
        },
        "prior": old["prior"] | {"pixel_weight": 1.25, "diffusion_sweeps": 0},
        "calibration": calibration
        and {"weights": calibration[:4], "offsets": calibration[4:], "floors": [1e-3, 1e-2, 1e-2, 1e-3], "radius": 2},
        "covariances": covariances and np.array(covariances)[:, *np.tril_indices(len(covariances[0]))],
        "reading": {"quality_masks": False},
    }
    model |= {key: old[key] for key in ("bands", "supervised", "means", "reference", "converged", "history", "record")}
    header = {key: old[key] for key in ("format", "written_by", "parameters")}
    return header | {"version": 2, "model": model, "classifiers": classifiers}


def _classifier_1(old: Contents, model: Contents) -> Contents:
    kind, on_features = old["kind"], old["kind"] == "network" or old.get("on_features")
    new: Contents = {"views": ["spectrum", "window"] if on_features else ["bands"], "floor": 1e-4}
    if kind == "network":
        new |= {"hidden": old["hidden"], "output": old["output"]}
    elif kind == "scikit-learn":
        new["fitted"] = old["archive"]
    elif kind == "forest":
        types = {"roots": "<u4", "inputs": "<u4", "thresholds": "<f4", "children": "<u4", "votes": "<f4"}
        new |= {name: np.frombuffer(unpack_bytes(old[name]), dtype) for name, dtype in types.items()}
        new |= {"children": new["children"].reshape(-1, 2), "votes": new["votes"].reshape(-1, len(model["classes"]))}
        inputs = len(model["features"]["projection"]) * (2 if model["features"]["knee"] is None else 3)
        new |= {"differences": inputs - 1, "sharpness": 1.6} if on_features else {}
    return {kind: new}


#: By the version that each step starts from.
MIGRATIONS: dict[int, Callable[[Contents], Contents]] = {1: _from_version_1}
