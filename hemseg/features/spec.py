"""What classifiers see of a scene, as data. `Pixels` computes it, for training and for mapping alike."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hemseg.kernels.arrays import Array, require_shapes

#: A group of planes that a classifier may read.
#:
#: - "bands": the scene's own values, with gaps filled in.
#: - "spectrum": the bands standardised and compressed, or of very many bands their principal components.
#: - "linear": the spectrum before it is compressed.
#: - "coverage": the share of its bands that the pixel has, times four.
#: - "components": the spectrum, or of many bands its `Features.reduction`.
#: - "axes": the components along the pyramid's axes.
#: - "pyramid": the axes' means and log variances on each level of the quadtree, from the second up.
#: - "smoothed": the axes' means on the first level, but the pixel's own at edges; and two planes of texture.
#: - "window": the spectrum's mean and spread in a square around the pixel.
View = Literal["bands", "spectrum", "linear", "coverage", "components", "axes", "pyramid", "smoothed", "window"]
#: The views in which a pixel depends on its neighbours.
CONTEXTUAL: frozenset[View] = frozenset({"pyramid", "smoothed", "window"})
#: The "pyramid" view is held at this level, whose nodes are four pixels wide.
PYRAMID_BASE = 2


@dataclass(frozen=True, eq=False)
class GapModel:
    """A factor model of the bands, whose conditional means fill a pixel's gaps.

    (bands - centre) / spread = loadings @ factors + noise, with `loadings` (band, factor) and noise of the given
    `variances`. A pixel with under the `usual_share` of its bands has its evidence scaled by the ratio to the power
    `decay`, which is near 0 if the bands predict each other well and near 1 if they do not.
    """

    centre: Array
    spread: Array
    loadings: Array
    variances: Array
    usual_share: float
    decay: float


@dataclass(frozen=True, eq=False)
class Pyramid:
    """A Gaussian pyramid of `axes @ components + offsets`, on the quadtree's levels from 1 to `depth`.

    Each level has the variance within its nodes along the first axis, and along the others. `floors` are added to
    these two before their logs are taken, and `texture_gain` scales the logs in the "smoothed" view.
    `typical_step` is the median squared distance between neighbouring pixels along the first `edge_axes` axes.
    The "smoothed" view spares a pixel that lies more than `edge_steps` of those from its mean.
    """

    axes: Array
    offsets: Array
    floors: Array
    texture_gain: Array
    depth: int
    edge_axes: int
    typical_step: float
    edge_steps: float = 4.0

    def __post_init__(self) -> None:
        if not PYRAMID_BASE < self.depth <= 8:
            raise ValueError(f"a pyramid's depth must lie in {PYRAMID_BASE + 1} to 8")

    @property
    def plane_levels(self) -> np.ndarray:
        """The level of each plane of the "pyramid" view."""
        levels = np.arange(PYRAMID_BASE, self.depth + 1)
        return np.repeat(levels, len(self.axes) + 2 * levels)


@dataclass(frozen=True)
class Neighbourhood:
    """A square of side 2·`radius` + 1. A spread under `smooth` knees reads as 0, and its log2 stops at `roughest`."""

    radius: int
    smooth: float
    roughest: float


@dataclass(frozen=True, eq=False)
class Features:
    """linear = projection @ (bands - centre), cut off at ±`clip`, with shapes (feature, band) and (band,).

    With `dark` and `knee` (feature,), spectrum = ±log2(1 + |linear - dark| / knee): shading and speckle multiply a
    surface's brightness above the darkest object's, and the log makes them add. Otherwise the spectrum is linear.
    Without `gaps`, a pixel that lacks any band is nodata.
    """

    centre: Array
    projection: Array
    dark: Array | None = None
    knee: Array | None = None
    clip: float = 1e6
    reduction: Array | None = None
    pyramid: Pyramid | None = None
    window: Neighbourhood | None = None
    gaps: GapModel | None = None

    def __len__(self) -> int:
        return len(self.projection)

    @property
    def halo(self) -> int:
        """How far from a pixel its features read."""
        return max(2 << self.pyramid.depth if self.pyramid else 0, self.window.radius if self.window else 0)

    @property
    def period(self) -> int:
        """Tiles start at multiples of this, so that the pyramid's nodes lie alike in all."""
        return 1 << self.pyramid.depth if self.pyramid else 1

    def size(self, *views: View) -> int:
        """The number of planes in these views."""
        sizes = {"bands": len(self.centre), "spectrum": len(self), "linear": len(self), "coverage": 1}
        sizes["components"] = len(self if self.reduction is None else self.reduction)
        if self.pyramid:
            axes = len(self.pyramid.axes)
            sizes |= {"axes": axes, "smoothed": axes + 2, "pyramid": len(self.pyramid.plane_levels)}
        if self.window:
            sizes["window"] = len(self) * (1 if self.knee is None else 2)
        if missing := set(views) - sizes.keys():
            raise ValueError(f"the features have no view {missing.pop()!r}")
        return sum(sizes[view] for view in views)

    def check(self, bands: int) -> None:
        """Raise ValueError unless the parts fit each other."""
        count, components = len(self), self.size("components")
        require_shapes(self, centre=(bands,), projection=(count, bands), dark=(count,), knee=(count,))
        require_shapes(self, reduction=(components, count))
        positive = [] if self.knee is None else [*self.knee]
        if pyramid := self.pyramid:
            axes = len(pyramid.axes)
            require_shapes(pyramid, axes=(axes, components), offsets=(axes,), floors=(2,), texture_gain=(2,))
            positive += [
                *pyramid.floors,
                pyramid.typical_step,
                pyramid.edge_steps,
                pyramid.edge_axes,
                axes + 1 - pyramid.edge_axes,
            ]
        if self.window:
            positive += [self.window.smooth, self.window.radius, 17 - self.window.radius]
        if gaps := self.gaps:
            require_shapes(gaps, centre=(bands,), spread=(bands,), variances=(bands,))
            require_shapes(gaps, loadings=(bands, gaps.loadings.size // bands))
            positive += [*gaps.spread, *gaps.variances, gaps.usual_share, gaps.decay]
        if min([count, components, *positive]) <= 0:
            raise ValueError("a size or scale of the features is out of range")
