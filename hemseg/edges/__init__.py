"""Helin's hierarchical edge prior. The names here solve 1-D problems; `hemseg.restore` applies it to scenes."""

from hemseg.edges.signal import EdgePrior, fourier_blur
from hemseg.edges.signal_mean import Posterior, conditional_mean
from hemseg.edges.signal_mode import Mode, maximum_a_posteriori

__all__ = ["EdgePrior", "Mode", "Posterior", "conditional_mean", "fourier_blur", "maximum_a_posteriori"]
