"""Helin's 1-D deconvolution: as the mesh is refined, the conditional mean converges and the MAP estimate does not.

python workflows/edges_deconvolution.py [-o deconvolution.png]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from hemseg import edges

JUMPS = (0.2, 0.45, 0.75)
BLUR, FREQUENCIES, NOISE = 0.015, 31, 0.003
MESHES = (64, 128, 256, 512, 1024)


def positions(nodes: int) -> np.ndarray:
    return np.arange(nodes) / nodes


def truth(nodes: int) -> np.ndarray:
    x = positions(nodes)
    return 0.15 * np.sin(2 * np.pi * x) + np.array([0, 1.2, 0.6, 0])[np.searchsorted(JUMPS, x)]


def operator(nodes: int) -> np.ndarray:
    return edges.fourier_blur(nodes, BLUR, FREQUENCIES)


def measure(seed: int) -> np.ndarray:
    """One data set for all meshes, made on a far finer one."""
    clean = operator(16384) @ truth(16384)
    return clean + NOISE * np.random.default_rng(seed).standard_normal(len(clean))


def distance(coarse: np.ndarray, fine: np.ndarray) -> float:
    """Root mean square difference, on the finer mesh."""
    return float(
        np.sqrt(np.mean((np.interp(positions(len(fine)), positions(len(coarse)), coarse, period=1) - fine) ** 2))
    )


def background(v: np.ndarray) -> float:
    return float(v[np.abs(positions(len(v))[:, None] - JUMPS).min(axis=1) > 0.08].mean())


def dips(v: np.ndarray) -> list[float]:
    return [float(v[np.abs(positions(len(v)) - jump) < 0.02].min()) for jump in JUMPS]


def best_gaussian_error(data: np.ndarray, nodes: int) -> float:
    """The error under a plain Gaussian prior on slopes, with its weight tuned against the truth."""
    matrix, steps = operator(nodes), np.roll(np.eye(nodes), 1, axis=1) - np.eye(nodes)
    fit, roughness = matrix.T @ matrix, nodes * NOISE**2 * steps.T @ steps
    estimates = (np.linalg.solve(fit + weight * roughness, matrix.T @ data) for weight in np.logspace(-3, 2, 21))
    return min(distance(estimate, truth(nodes)) for estimate in estimates)


def tabulate(means: dict[int, edges.Posterior], modes: dict[int, edges.Mode], data: np.ndarray) -> None:
    nodes, finest = max(means), means[max(means)]
    print(f"| Nodes | Mean u: distance to {nodes} | Mean v: background | MAP v: background | MAP energy | R-hat |")
    print("|---" * 6 + "|")
    for n, mean in means.items():
        backgrounds = f"{background(mean.v):.2f} | {background(modes[n].v):.2f}"
        print(f"| {n} | {distance(mean.u, finest.u):.3f} | {backgrounds} | {modes[n].energy:.0f} | {mean.r_hat:.2f} |")
    print("\nMean |v| at the jumps:", ", ".join(f"{dip:.2f}" for dip in dips(finest.v)))
    print(f"Error {distance(finest.u, truth(nodes)):.3f}; best Gaussian prior {best_gaussian_error(data, nodes):.3f}")


def draw(means: dict[int, edges.Posterior], modes: dict[int, edges.Mode], data: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    signal, mean, mode = figure.subplots(1, 3)
    nodes = max(means)
    x, finest = positions(nodes), means[nodes]
    signal.plot(x, nodes * data @ edges.fourier_blur(nodes, 0, FREQUENCIES), color="0.65", label="data")
    signal.plot(x, truth(nodes), "k--", linewidth=0.8, label="truth")
    signal.plot(x, finest.u, color="C2", label="conditional mean")
    signal.fill_between(x, *finest.u_band, color="C2", alpha=0.25, linewidth=0, label="90% band")
    for n in list(means)[::2]:
        mean.plot(positions(n) + 0.5 / n, means[n].v, label=f"{n} nodes")
        mode.plot(positions(n) + 0.5 / n, modes[n].v)
    signal.set(title="Signal u", xlabel="position")
    mean.set(title="Conditional mean of |v| converges", xlabel="position", ylim=mode.get_ylim())
    mode.set(title="MAP estimate of |v| diverges", xlabel="position")
    signal.legend(frameon=False, fontsize=8)
    mean.legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=85)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, default=Path("deconvolution.png"))
    parser.add_argument("--sweeps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    data, sampling = measure(arguments.seed), {"sweeps": arguments.sweeps, "seed": arguments.seed}
    with threadpool_limits(1):  # the matrices are too small to share out
        means = {n: edges.conditional_mean(operator(n), data, NOISE, **sampling) for n in MESHES}
        modes = {n: edges.maximum_a_posteriori(operator(n), data, NOISE) for n in MESHES}
    tabulate(means, modes, data)
    draw(means, modes, data, arguments.output)


if __name__ == "__main__":
    main()
