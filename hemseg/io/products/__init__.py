"""Satellite products as downloaded: which file holds which band, its calibration, date and cloud mask.

Nothing here reads a pixel.
"""

from hemseg.io.products.descriptions import Band, Mask, Product
from hemseg.io.products.discovery import find_products, is_product
from hemseg.io.products.indices import INDICES, Index, find_index
from hemseg.io.products.quality import CloudOutlines, Flags
from hemseg.io.products.sensors import find_common_name

__all__ = [
    "INDICES",
    "Band",
    "CloudOutlines",
    "Flags",
    "Index",
    "Mask",
    "Product",
    "find_common_name",
    "find_index",
    "find_products",
    "is_product",
]
