"""Finding the products among a scene's inputs."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from hemseg.errors import HemsegError
from hemseg.io.products import hls, landsat, sentinel2, stac
from hemseg.io.products.descriptions import Product, with_warnings
from hemseg.io.products.downloads import Download, Member
from hemseg.io.products.locations import (
    ARCHIVE,
    PRODUCT_NAME,
    Folder,
    address_of,
    inside,
    is_local,
    name_of,
    shown,
)

_MAKERS = (sentinel2, landsat, hls)
Folders = Callable[[str], Folder]


def find_products(sources: Iterable[Any]) -> list[Any]:
    """The inputs in their order, with a `Product` in place of each product.

    Parameters
    ----------
    sources
        Paths, URLs, and STAC items or item collections, as dicts or from pystac. Files of one product become one
        `Product`, where the first of them stood. A folder or item collection may give several. Anything else, such
        as a plain GeoTIFF or an array, is returned as it came.

    Examples
    --------
    >>> from hemseg.io.products import find_products
    >>> find_products(["scene.tif"])
    ['scene.tif']
    """
    sources, folders = list(sources), cache(Folder)
    members = [_member(source) for source in sources]
    named = _downloads([found for found in members if found], folders)
    results: list[Any] = []
    described: set[tuple[str, str]] = set()
    for source, found in zip(sources, members, strict=True):
        if not found or (key := _key(found[2])) not in named:
            results += _unpack(source, folders) or [source]
        elif key not in described:
            described.add(key)
            results += _describe_named(*named[key], others=named)
    return results


def is_product(source: Any) -> bool:
    """Whether this one input is a product, holds products, or is a band file of one."""
    return any(isinstance(found, Product) for found in find_products([source]))


def _key(member: Member) -> tuple[str, str]:
    return member.root.partition("?")[0] if not is_local(member.root) else member.root, member.product


def _member(source: Any) -> tuple[ModuleType, str, Member] | None:
    if not isinstance(source, str | os.PathLike):
        return None
    address = address_of(source)
    return next(((maker, address, member) for maker in _MAKERS if (member := maker.member(address))), None)


def _downloads(
    members: list[tuple[ModuleType, str, Member]], folders: Folders
) -> dict[tuple[str, str], tuple[ModuleType, Download]]:
    """The files by product. A mask or an angle file with no band and no metadata is left to be read as a raster."""
    groups: dict[tuple[str, str], tuple[ModuleType, Download]] = {}
    for maker, address, member in members:
        download = groups.setdefault(_key(member), (maker, Download(member.product, folders(member.root))))[1]
        download.named[address] = member
    return {key: group for key, group in groups.items() if group[1].named_as("band") or group[1].named_as("metadata")}


def _describe_named(maker: ModuleType, download: Download, others: Iterable[tuple[str, str]]) -> list[Product]:
    """The product of files that were named one by one: the bands named, in that order, or all for its metadata."""
    for address in download.named:
        if is_local(address) and not Path(address).exists():
            raise HemsegError(f"cannot read {address}: there is no such file")
    if not download.product:  # Sentinel-2's metadata, which stands for the images beside it unless some are named
        if any(root == download.folder.address and product for root, product in others):
            return []
        if products := _in_folder(download.folder, lambda _: download.folder, maker):
            return products
    product = maker.describe(download)
    if download.whole:
        return [_calibrated(with_warnings(product))]
    order = download.named_as("band")
    chosen = not download.named_as("other") and not download.named_as("metadata")  # and not swept up by a pattern
    bands = sorted(product.bands, key=lambda band: order.index(band.address))
    bands = [replace(band, default=band.default or chosen) for band in bands]
    return [with_warnings(replace(product, bands=tuple(bands), missing=()))]


def _calibrated(product: Product) -> Product:
    if any(band.calibration.unit == "counts" for band in product.bands):
        raise HemsegError(
            f"{product.warnings[0]}; download that file into the product's folder, or name the band files one by one "
            "to read their values as stored"
        )
    return product


def _in_folder(folder: Folder, folders: Folders, only: ModuleType | None = None) -> list[Product]:
    members = [found for found in map(_member, folder.files) if found and only in (None, found[0])]
    if only:
        members = [found for found in members if found[2].root == folder.address]
    downloads = _downloads(members, folders)
    return [
        _calibrated(with_warnings(maker.describe(replace(download, named={}))))
        for (root, product), (maker, download) in downloads.items()
        if product or not any(other == root and name for other, name in downloads)
    ]


def _unpack(source: Any, folders: Folders) -> list[Product]:
    """The products in a STAC document, an archive or a folder."""
    if stac.is_stac_object(source):
        return [with_warnings(product) for product in stac.describe(source)]
    if not isinstance(source, str | os.PathLike):
        return []
    address = address_of(source)
    if (document := stac.read_document(address)) is not None:
        return [with_warnings(product) for product in stac.describe(document, address)]
    if is_local(address) and Path(address).is_dir():
        return _in_directory(folders(address), folders)
    if ARCHIVE.fullmatch(name_of(address).rstrip("}")):
        return _in_archive(address, folders)
    if name_of(address).upper().endswith(".SAFE") and not is_local(address):
        folder = folders(address)
        return _in_folder(folder, folders) or [_calibrated(with_warnings(sentinel2.describe(Download("", folder))))]
    return []


def _in_directory(folder: Folder, folders: Folders) -> list[Product]:
    """Unpacked products, and then those archives and saved items that repeat none of them."""
    products = _in_folder(folder, folders)
    for address in folder.files:
        name = name_of(address)
        item = name == f"{Path(address).parent.name}.json" and not _member(address)
        if item or (PRODUCT_NAME.fullmatch(name) and ARCHIVE.fullmatch(name)):
            known = {product.name for product in products}
            products += [product for product in _unpack(address, folders) if product.name not in known]
    if not products and name_of(folder.address).upper().endswith(".SAFE"):
        raise HemsegError(f"{shown(folder.address)} holds no Sentinel-2 band files; download the product again")
    return products


def _in_archive(address: str, folders: Folders) -> list[Product]:
    """An archive with another kind of name is looked into only on disk, and its faults are left to its reader."""
    folder = folders(address if address.startswith(("/vsizip/", "/vsitar/")) else inside(address))
    if not PRODUCT_NAME.fullmatch(name_of(address)):
        try:
            if not is_local(address) or not folder.files:
                return []
        except HemsegError:
            return []
    return _in_folder(folder, folders)
