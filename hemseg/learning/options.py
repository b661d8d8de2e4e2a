"""What a user may ask of a fit."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from hemseg.settings import setting

EM_PIXELS = 600_000


class ScikitLearnClassifier(Protocol):
    def predict_proba(self, table: Any) -> Any: ...


@dataclass(eq=False, repr=False)
class FitOptions:
    """The parameters of `Segmenter`."""

    n_classes: int | Literal["auto"] | None = setting(
        None, "Find this many clusters, with no samples.", "N|auto", alias="classes", least=2, most=255
    )
    preset: Literal["default", "paper"] = setting("default", "`paper` is Chardin and Pérez's model alone.")
    levels: int | Literal["auto", "full"] = setting("auto", "Depth of the quadtrees.", "N|full|auto", least=0)
    alpha: float | None = setting(None, "Potts weight on the coarse grid.  [default: 1.6 / 2^N]", least=0)
    beta: float | None = setting(None, "Potts weight in the trees.  [default: 5, and 8 at N = 1]", least=0)
    learn_prior: bool = setting(False, "Estimate alpha and beta by EM.")
    covariance: Literal["full", "diagonal"] | None = setting(
        None, "The form of the class covariances.  [default: full; diagonal for `paper`]"
    )
    classifier: str | ScikitLearnClassifier | None = setting(
        None,
        "Take the evidence from a forest, or from the scene's bands as another tool's class probabilities.  "
        "[default: network]",
        "network|forest|precomputed",
    )
    refine: bool = setting(False, "After training, let EM learn from the unlabelled pixels too.")
    em_pixels: int | Literal["all"] = setting(EM_PIXELS, "Pixels that EM reads.", "N|all", least=1000)
    max_iter: int = setting(100, "Most EM iterations.", "N", least=1)
    tol: float = setting(0.01, "EM stops when no parameter moves by this many deviations.", least=0, python_only=True)
    tile: int | None = setting(None, "Side of a tile, in pixels.  [default: what fits in memory]", "PX", least=1)
    random_state: int = setting(0, "Seed of all random choices.", "N", alias="seed", least=0, most=2**32 - 1)
    smoothing: float = setting(1.0, "How much context counts: 0 classifies each pixel alone.", "X", least=0, most=8)
    priors: Literal["samples", "equal"] = setting("samples", "Whether a class's share of the samples counts.")

    @property
    def paper(self) -> bool:
        return self.preset == "paper"

    @property
    def diagonal(self) -> bool:
        return self.covariance == "diagonal" or (self.paper and self.covariance is None)

    @property
    def takes_probabilities(self) -> bool:
        """Whether the scene's bands are class probabilities, and no measurements."""
        return self.classifier == "precomputed"
