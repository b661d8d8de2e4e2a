"""Every tuned value of a fit, with its reason. docs/results.md says how they were chosen."""

from dataclasses import replace
from math import ceil, inf

import numpy as np

from hemseg.inference.calibration import Calibration
from hemseg.inference.hybrid import Prior
from hemseg.learning.options import FitOptions
from hemseg.learning.statistics import Shrinkage

# Features

#: A `roughness` above this means noise that is independent from pixel to pixel, as the paper's model assumes.
WHITE = 0.9
#: Densities need more pixels than samples give beyond this many bands, and get so many components instead.
MOST_UNREDUCED, COMPONENTS = 20, 15
#: Classifiers need no reduction, but beyond this many bands principal components are quicker and lose next to nothing.
MOST_INPUTS = 48
#: The knee of the logs, as a share of a band's range: it turns shade into a shift, without lifting water's noise.
KNEE = 0.07
#: Lower knees for noise that multiplies the signal, as in radar, and the nats by which one must beat no logs.
RADAR_KNEES, RADAR_NATS = (0.07, 0.015, 0.003), 0.4
#: Nodes up to 32 pixels wide, on at most eight axes, which are whitened without lifting noise.
PYRAMID_DEPTH, PYRAMID_AXES, PYRAMID_DAMPING = 5, 8, 0.1
#: A series tells classes apart by time and gains nothing from wide context, whose halo costs much with many bands.
SERIES_DEPTH = 3

#: With over this share of the values missing, texture says more of the gaps than of the ground.
MANY_GAPS = 0.03

# Training

#: Of each class. More change nothing.
PIXELS_PER_CLASS = 20_000
FOLDS = 3
#: Student-t densities, a little wider than the samples show, since a few polygons never hold a class's whole range.
TAILS, TEXTURED_SHRINKAGE, TEXTURED_RIDGE = 5.0, 0.1, 15.0
#: Under white noise, classes are Gaussian if that loses less than this many nats for each pixel.
GAUSSIAN_NATS = 0.02
#: The share of examples that get another pixel's surroundings, as a stream has, and that get them from some level up.
SWAPPED, PARTLY_SWAPPED = 0.1, 0.2
#: Those shares and `OWN_NOISE` are for next to no samples. They halve with this many regions, which vary enough.
AMPLE_REGIONS = 15
#: The share that look as if their ground went on, or a class that was sampled in a mosaic is lost in wide fields.
EXTENDED = 0.15
#: Noise on the pyramid's top level, in standard deviations, with next to no samples. It falls with the level and with
#: the root of the number of pixels. Without it a classifier learns where its samples lie.
CONTEXT_NOISE = 0.75
#: The same on a pixel's own values, for classifiers that see each pixel many times.
OWN_NOISE = 0.16
#: And in a series, whose dates hold haze and clouds that no mask caught.
SERIES_NOISE = 0.5
#: Copies of the training pixels lose up to this share of their dates, so that a model knows what gaps do.
MOST_HIDDEN = 0.5
#: The usual weights of the densities, the per-pixel classifier and the contextual one. Densities need white noise.
TEXTURED_MIX, WHITE_MIX = (0.0, 0.42, 0.58), (0.5, 0.3, 0.2)
#: The precision with which the weights are held to those. A few hundred regions can move them far.
MIX_PRECISION = 50.0
#: The weights' sum. Above 1, a plain pixel outvotes its surroundings.
SHARPNESS = 1.3
#: A class's share of the samples counts to this power, which trades overall accuracy against rare classes, and the
#: precision of the change that held-out regions make to it. Under white noise any power erases rare classes.
PRIOR_POWER, PRIOR_PRECISION = 0.6, 2000.0
#: The power in a series, where rare classes keep their F1 under more.
SERIES_PRIOR_POWER = 0.8
#: The precisions with which calibration holds its cues and its class offsets to the usual ones. Potts priors are
#: for unusual scenes, so there the cues are nearly free.
CUE_PRECISION, POTTS_CUE_PRECISION, OFFSET_PRECISION = 60.0, 5.0, 30.0
#: Another candidate must gain this many standard errors, and under texture this much, as it costs thin features.
STANDARD_ERRORS, LEAST_GAIN = 1.5, 0.01

# Clustering

#: Real classes are no Gaussians. Left free, covariances chase faint bands instead of cover types.
CLUSTER_SHRINKAGE = Shrinkage(share=0.2, pixels=1, sphere=0.3)
#: Whitening keeps brightness from deciding everything; damped this much, it does not lift noise in its place.
CLUSTER_DAMPING = 0.3
#: Texture's standard deviation beside that of the three strongest axes: enough to part forest from grass.
CLUSTER_TEXTURE = 0.35
#: A pixel this many typical steps from its local mean is not smoothed, so that streams and ponds survive.
CLUSTER_EDGE = 25.0
#: The share of what all classes explain that one more must add. Under texture, any split explains something.
CLASS_WORTH = {"white": 0.005, "textured": 0.04}
#: The starting model's weight in each M-step of `--refine` and `--adapt`. Without it, classes drift into mere clusters.
ANCHOR = 0.25
#: The least share of the evidence that the densities get there. More would undo what the classifiers know.
DENSITY_SHARE = 0.3

# Context

#: Stronger links gain a tenth of a point of accuracy for each point that they cost on thin features.
EDGE_BETA, EDGE_SWEEPS = 0.4, 2
_PAPER_LEVELS = 3
_CUE_FLOORS = np.array([1e-3, 1e-2, 1e-2, 1e-3])


def potts_prior(options: FitOptions, levels: int, separation: float = inf) -> Prior:
    """Strong links, and mean field on the pixels: for classes that come in patches.

    Under white noise, `separation` is that of the two closest classes, in standard deviations. The closer they are,
    the further evidence must travel, and the more sweeps it takes.
    """
    levels = _levels(options, _PAPER_LEVELS if options.paper else levels)
    prior = Prior(
        levels=levels,
        betas=(8.0 if levels == 1 and not options.paper else 5.0,),  # deep trees are blockier the stronger their links
        coupling=1.6,
        coarse_sweeps=min(max(2, ceil(5 / (max(separation, 0.1) ** 2 * 2**levels))), 16),
        pixel_sweeps=3 if separation > 1.2 else 6,
    )
    return _as_asked(replace(prior, draws=20 if levels else 200, pixel_sweeps=0) if options.paper else prior, options)


def edge_prior(options: FitOptions) -> Prior:
    """Weak links, and diffusion that stops at edges: for evidence that has seen its surroundings already."""
    prior = Prior(
        _levels(options, 1), (EDGE_BETA,), coupling=1.6, coarse_sweeps=1, pixel_sweeps=0, diffusion_sweeps=EDGE_SWEEPS
    )
    return _as_asked(prior, options)


def _levels(options: FitOptions, default: int) -> int:
    return default if options.levels == "auto" else int(options.levels)


def _as_asked(prior: Prior, options: FitOptions) -> Prior:
    betas = prior.betas if options.beta is None else (float(options.beta),)
    coupling = prior.coupling if options.alpha is None else float(options.alpha) * prior.step
    return replace(prior, betas=betas, coupling=coupling, seed=int(options.random_state))


def usual_calibration(prior: Prior, classes: int) -> Calibration:
    """The cues' weights on a usual real scene. Unlike mean field, diffusion leaves nearly calibrated marginals."""
    weights = [0.9, 0, 0, 0] if prior.diffusion_sweeps else [0.03, 0.115, 0.235, 0.72]
    return Calibration(np.array(weights, float), np.zeros(classes), _CUE_FLOORS)


def cluster_calibration(classes: int) -> Calibration:
    """Under texture, densities are far too sure. How many nearby pixels look like the cluster says much more."""
    return Calibration(np.array([0, 0, 0, 0.8]), np.zeros(classes), np.full(4, 0.01), radius=4)
