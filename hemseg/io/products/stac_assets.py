"""The bands of a STAC item's raster assets, from STAC 0.9 to 1.1."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin

from hemseg.io.products.locations import address_of, is_local, name_of, parent_of

Json = dict[str, Any]
_RASTER_TYPE = re.compile(r"tiff|jp2", re.IGNORECASE)
_RASTER_NAME = re.compile(r".*\.(tiff?|jp2|vrt|img)", re.IGNORECASE)
_PICTURES = {"thumbnail", "overview", "visual", "preview", "rendered_preview", "browse", "tci"}


@dataclass(frozen=True)
class Layer:
    """One band of an asset, with the fields of both, less their extensions' prefixes."""

    key: str
    address: str
    index: int
    count: int  # of bands that the asset declares; 0 if it declares none
    fields: Json

    @property
    def present(self) -> bool:
        """A remote asset is taken on trust: asking after each would make a long series slow to open."""
        return not is_local(self.address) or (Path(self.address).is_file() and Path(self.address).stat().st_size > 0)

    @property
    def spectral(self) -> bool:
        return bool(self.fields.get("common_name") or self.wavelength)

    @property
    def resolution(self) -> float | None:
        suffix = re.search(r"_(\d+)m$", self.key)
        metres = suffix[1] if suffix else self.fields.get("spatial_resolution") or self.fields.get("gsd")
        return float(metres) if metres else None

    @property
    def wavelength(self) -> float | None:
        return float(self.fields.get("center_wavelength", 0)) or None


def _resolve(href: str, base: str | None) -> str:
    if base is None or "://" in href or href.startswith("/vsi"):
        return address_of(href)
    if base.startswith("/vsicurl/"):
        return address_of(urljoin(base.removeprefix("/vsicurl/"), href))
    if not is_local(base):
        return urljoin(base, href)
    path = Path(base).parent / href
    return address_of(path if path.exists() else Path(base).parent / unquote(href))


def asset_addresses(item: Json, source: str | None) -> dict[str, str]:
    """Each asset's address. Files that were downloaded with the item come before those on a server."""
    hrefs = {key: asset["href"] for key, asset in item["assets"].items() if asset.get("href")}
    own = next((_resolve(link["href"], source) for link in item.get("links", []) if link.get("rel") == "self"), None)
    choices = [{key: _resolve(href, base) for key, href in hrefs.items()} for base in (source or own, own or source)]
    if source and is_local(source):  # only a name that holds the item's id is surely that item's file
        copies = {key: f"{parent_of(source)}/{name_of(address)}" for key, address in choices[0].items()}
        choices.insert(1, choices[0] | {key: copy for key, copy in copies.items() if item["id"] in name_of(copy)})
    rasters = [key for key in hrefs if _is_raster(key, item["assets"][key])]
    on_disk = (found for found in choices if any(is_local(found[key]) and Path(found[key]).exists() for key in rasters))
    return next(on_disk, choices[0] if source and not is_local(source) else choices[-1])


def _is_raster(key: str, asset: Json) -> bool:
    roles = set(asset.get("roles") or ())
    if re.split(r"[-_]\d+m|-jp2", key.lower())[0] in _PICTURES or (roles & _PICTURES and "data" not in roles):
        return False
    return bool(_RASTER_TYPE.search(asset.get("type") or "") or _RASTER_NAME.fullmatch(asset["href"].split("?")[0]))


def _unprefixed(fields: Json) -> Json:
    return {key.rpartition(":")[2]: value for key, value in fields.items() if value is not None}


def layers_of(item: Json, addresses: dict[str, str]) -> Iterator[Layer]:
    for key, address in addresses.items():
        asset = item["assets"][key]
        if not _is_raster(key, asset):
            continue
        # Before STAC 1.0, an asset gave the places of its bands in the item's list.
        spectral = [item["properties"]["eo:bands"][b] if isinstance(b, int) else b for b in asset.get("eo:bands", [])]
        lists = [spectral, asset.get("raster:bands", []), asset.get("bands", [])]
        count = max(map(len, lists))
        for place in range(count or 1):
            fields = _unprefixed(asset)
            for bands in lists:
                fields |= _unprefixed(bands[place]) if place < len(bands) else {}
            yield Layer(key, address, place + 1, count, fields)
