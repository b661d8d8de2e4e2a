import numpy as np
import pytest
from skimage.color import deltaE_ciede2000, rgb2lab

from hemseg.legend import Legend, name_key

COVERS = ["water", "wetland", "forest", "shrub", "grass", "crops", "urban", "bare", "sand", "snow"]


@pytest.mark.parametrize(
    ("names", "colours"),
    [
        (["lake", "river", "sea", "oak forest", "pine_forest", "vines"], {}),
        ([*COVERS, *"abcdef"], {}),
        ([""] * 20, {}),
        ([""] * 5, {4: "#4477aa", 3: "#228830"}),
    ],
)
def test_default_colours_can_be_told_apart(names, colours):
    legend = Legend.of(range(len(names)), dict(enumerate(names)), colours)
    lab = rgb2lab(np.array([list(bytes.fromhex(colour[1:])) for colour in legend.colours]) / 255)
    first, second = np.triu_indices(len(lab), 1)
    assert deltaE_ciede2000(lab[first], lab[second]).min() > 9
    assert all(legend.colours[code] == colour for code, colour in colours.items())


def test_the_largest_legend_has_no_colour_twice():
    assert len(set(Legend.of(range(255)).colours)) == 255


def test_names_are_the_same_whatever_their_case_spacing_and_form():
    assert (
        len(set(map(name_key, ["bare soil", "Bare_Soil", " BARE\u00a0 soil\t", "bare-soil", "\ufeffbare soil"]))) == 1
    )
    assert name_key("Fore\u0302t") == name_key("FORÊT") != name_key("Foret")
    assert len(set(map(name_key, ["0-5", "0 5", "a-", "a"]))) == 4
