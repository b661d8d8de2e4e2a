"""Reading what a description points to."""

import numpy as np
import rasterio

from hemseg.io.products import find_products
from tests.products.builders import CLOUD, SIDE, reflectance


def default_bands(product):
    return tuple(band for band in product.bands if band.default) or product.bands


def one(*sources):
    (product,) = find_products(sources)
    return product


def names(bands):
    return [band.name for band in bands]


def stored(layer):
    with rasterio.open(layer.address) as source:
        return source.read(layer.index)


def physical(band):
    return band.calibration.apply(stored(band))


def check_ground(product):
    """Every reflective band gives the builders' ground under its common name, and the mask their cloud."""
    for band in default_bands(product):
        values = physical(band)
        step = SIDE // len(values)
        expected = np.where(CLOUD, 0.9, reflectance(band.common_name))[::step, ::step]
        assert (values.dtype, band.calibration.unit, 10 * step) == (np.float32, "reflectance", band.resolution)
        np.testing.assert_allclose(values, expected, atol=6e-5, err_msg=band.name)
    if product.outlines:
        gaps = product.outlines.gaps("EPSG:32630", rasterio.Affine(10, 0, 500_000, 0, -10, 5_400_000), CLOUD.shape)
    else:
        gaps = np.any([mask.flags.gaps(stored(mask)) for mask in product.masks], axis=0)
    np.testing.assert_array_equal(gaps, CLOUD[:: SIDE // len(gaps), :: SIDE // len(gaps)])
