"""One legend for the samples of several scenes."""

from collections.abc import Sequence

import numpy as np

from hemseg.errors import HemsegError
from hemseg.legend import Legend, name_key
from hemseg.samples.base import Samples


def joint_legend(samples: Sequence[Samples]) -> tuple[Legend, list[np.ndarray]]:
    """The legend, and for each set of samples where its classes lie in it. Text labels join by name, codes by code."""
    legends = [each.legend for each in samples]
    if len(set(legends)) == 1:
        return legends[0], [np.arange(len(legends[0]))] * len(legends)
    if not any(each.coded for each in samples):
        names = {name_key(name): name for legend in reversed(legends) for name in legend.names}
        keys = sorted(names)
        joint = Legend.of(range(1, len(keys) + 1), dict(enumerate((names[key] for key in keys), 1)))
        return joint, [np.array([keys.index(name_key(name)) for name in legend.names]) for legend in legends]
    by_code: dict[int, str] = {}
    for each in samples:
        for code, name in zip(each.legend.codes, each.legend.names, strict=True):
            if name_key(by_code.setdefault(code, name)) != name_key(name):
                raise HemsegError(
                    f"code {code} is {name!r} in {each.name} but {by_code[code]!r} in earlier samples; "
                    "give every scene's samples the same codes, or all of them text labels"
                )
    joint = Legend.of(by_code, by_code)
    return joint, [np.searchsorted(joint.codes, legend.codes) for legend in legends]
