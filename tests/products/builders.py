"""Tiny products, laid out and encoded as their makers' are, all of one piece of ground.

Each builder takes `ground`, a function from a common name to reflectance on a 10 m grid whose sides are multiples
of 6, and `cloud`, a boolean array on that grid. Coarser bands take every second, third or sixth pixel.
"""

import json
import math
import shutil
import zlib
from datetime import datetime

import numpy as np
import rasterio
from rasterio.transform import from_origin

SIDE = 24
WEST, NORTH = 500_000, 5_400_000
CRS = "EPSG:32630"
CLOUD = np.zeros((SIDE, SIDE), bool)
CLOUD[:6, :12] = True
KELVIN = 290.0
SUN_ELEVATION = 35.0
SENTINEL2 = {
    "B01": ("coastal", 60), "B02": ("blue", 10), "B03": ("green", 10), "B04": ("red", 10), "B05": ("rededge1", 20),
    "B06": ("rededge2", 20), "B07": ("rededge3", 20), "B08": ("nir", 10), "B8A": ("nir08", 20), "B09": ("nir09", 60),
    "B10": ("cirrus", 60), "B11": ("swir16", 20), "B12": ("swir22", 20),
}  # fmt: skip
OLI = {1: "coastal", 2: "blue", 3: "green", 4: "red", 5: "nir", 6: "swir16", 7: "swir22"}
TM = {1: "blue", 2: "green", 3: "red", 4: "nir", 5: "swir16", 7: "swir22"}


def reflectance(name):
    """The default ground: each band has its own values, which are even within each 60 m cell."""
    cells = np.random.default_rng(zlib.crc32(name.encode())).uniform(0.02, 0.6, (SIDE // 6, SIDE // 6))
    return np.kron(cells, np.ones((6, 6)))


def write(path, values, metres, dtype="uint16"):
    """Write values of the 10 m grid at a coarser one, without loss."""
    values = np.rint(np.reshape(values, (-1, *np.shape(values)[-2:]))[:, :: metres // 10, :: metres // 10])
    path.parent.mkdir(parents=True, exist_ok=True)
    form = {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100} if path.suffix == ".jp2" else {}
    grid = {"crs": CRS, "transform": from_origin(WEST, NORTH, metres, metres), "dtype": dtype}
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with rasterio.open(path, "w", **{"driver": "GTiff"} | form | grid | shape) as target:
        target.write(values.astype(dtype))
    return path


def sentinel2(folder, level="L2A", date="20230615", baseline="05.09", ground=reflectance, cloud=CLOUD):
    """A .SAFE folder. Before baseline 04.00 it has no offset, and level 1C's mask is the box around `cloud`."""
    name = f"S2A_MSI{level}_{date}T110621_N{baseline.replace('.', '')}_R137_T30UWU_{date}T170000"
    safe, granule = folder / f"{name}.SAFE", f"GRANULE/{level}_T30UWU_A041670_{date}T111000"
    offset, listed = 1000 * (float(baseline) >= 4), []

    def image(layer, values, native, dtype="uint16"):
        copies = [10] if layer == "B08" else [metres for metres in (10, 20, 60) if metres >= native]
        if layer == "B01" and offset:
            copies.insert(0, 20)
        for metres in copies if level == "L2A" else [native]:
            stem = f"T30UWU_{date}T110621_{layer}"
            listed.append(f"{granule}/IMG_DATA/" + (f"R{metres}m/{stem}_{metres}m" if level == "L2A" else stem))
            write(safe / f"{listed[-1]}.jp2", values, metres, dtype)

    for band, (common, native) in SENTINEL2.items():
        if band != "B10" or level == "L1C":
            image(band, np.where(cloud, 0.9, ground(common)) * 10_000 + offset, native)
    image("TCI", np.stack([cloud * 255] * 3), 10, "uint8")
    if level == "L2A":
        image("AOT", cloud + 100, 10)
        image("SCL", np.where(cloud, 9, 4), 20, "uint8")
    if offset:
        write(safe / granule / "QI_DATA/MSK_CLASSI_B00.jp2", np.stack([cloud, cloud * 0, ~cloud]), 60, "uint8")
    else:
        (safe / granule / "QI_DATA").mkdir()
        (safe / granule / "QI_DATA/MSK_CLOUDS_B00.gml").write_text(_cloud_outline(cloud))
    quantity, shift = ("BOA_QUANTIFICATION", "BOA") if level == "L2A" else ("QUANTIFICATION", "RADIO")
    offsets = "".join(f'<{shift}_ADD_OFFSET band_id="{i}">-1000</{shift}_ADD_OFFSET>' for i in range(13) if offset)
    (safe / f"MTD_MSI{level}.xml").write_text(
        f'<n1:Product xmlns:n1="urn:product"><n1:General_Info><PRODUCT_URI>{name}.SAFE</PRODUCT_URI>'
        f"<PRODUCT_START_TIME>{datetime.fromisoformat(date):%F}T11:06:21.024Z</PRODUCT_START_TIME>"
        f"<PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE>"
        + "".join(f"<IMAGE_FILE>{path}</IMAGE_FILE>" for path in listed)
        + f"<{quantity}_VALUE>10000</{quantity}_VALUE>{offsets}</n1:General_Info></n1:Product>"
    )
    return safe


def _cloud_outline(cloud):
    polygon = ""
    if cloud.any():
        rows, columns = np.nonzero(cloud)
        west, east = WEST + 10 * columns.min(), WEST + 10 * (columns.max() + 1)
        north, south = NORTH - 10 * rows.min(), NORTH - 10 * (rows.max() + 1)
        ring = f"{west} {north} {east} {north} {east} {south} {west} {south} {west} {north}"
        polygon = f'<Polygon><exterior><posList srsDimension="2">{ring}</posList></exterior></Polygon>'
    return f'<Mask xmlns="http://www.opengis.net/gml/3.2">{polygon}</Mask>'


def landsat(folder, satellite=8, level=2, date="20230620", ground=reflectance, cloud=CLOUD, sun=SUN_ELEVATION):
    """A scene's folder, with its MTL file in all three forms. The thermal bands hold `KELVIN`."""
    instrument = "C" if satellite >= 8 else "E" if satellite == 7 else "T"
    name = f"L{instrument}0{satellite}_{'L2SP' if level == 2 else 'L1TP'}_202026_{date}_{date}_02_T1"
    bands = OLI if satellite >= 8 else TM
    thermal = {"C": ["10", "11"], "E": ["6_VCID_1", "6_VCID_2"], "T": ["6"]}[instrument]
    first, second, constants, temperature = {}, {}, {}, {}
    if level == 1:
        bands = bands | {"C": {8: "pan", 9: "cirrus"}, "E": {8: "pan"}, "T": {}}[instrument]
    for number, common in bands.items():
        values = np.where(cloud, 0.9, ground(common))
        first |= {f"REFLECTANCE_MULT_BAND_{number}": 2e-5, f"REFLECTANCE_ADD_BAND_{number}": -0.1}
        second |= {f"REFLECTANCE_MULT_BAND_{number}": 2.75e-5, f"REFLECTANCE_ADD_BAND_{number}": -0.2}
        stored = (values + 0.2) / 2.75e-5 if level == 2 else (values * math.sin(math.radians(sun)) + 0.1) / 2e-5
        write(folder / name / f"{name}_{'SR_' * (level - 1)}B{number}.TIF", stored, 30)
    for number in thermal if level == 1 else []:
        first |= {f"RADIANCE_MULT_BAND_{number}": 3.342e-4, f"RADIANCE_ADD_BAND_{number}": 0.1}
        constants |= {f"K1_CONSTANT_BAND_{number}": 774.8853, f"K2_CONSTANT_BAND_{number}": 1321.0789}
        radiance = 774.8853 / math.expm1(1321.0789 / KELVIN)
        write(folder / name / f"{name}_B{number}.TIF", np.full(cloud.shape, (radiance - 0.1) / 3.342e-4), 30)
    if level == 2:
        band = "ST_B10" if satellite >= 8 else "ST_B6"
        temperature = {f"TEMPERATURE_MULT_BAND_{band}": 0.00341802, f"TEMPERATURE_ADD_BAND_{band}": 149.0}
        write(folder / name / f"{name}_{band}.TIF", np.full(cloud.shape, (KELVIN - 149) / 0.00341802), 30)
    write(folder / name / f"{name}_QA_PIXEL.TIF", np.where(cloud, 22280, 21824), 30)
    write(folder / name / f"{name}_QA_RADSAT.TIF", cloud * 0, 30)
    groups = {
        "IMAGE_ATTRIBUTES": {"SCENE_CENTER_TIME": "10:58:30.1234560Z", "SUN_ELEVATION": sun},
        "LEVEL2_SURFACE_REFLECTANCE_PARAMETERS": second if level == 2 else {},
        "LEVEL2_SURFACE_TEMPERATURE_PARAMETERS": temperature,
        "LEVEL1_RADIOMETRIC_RESCALING": first,
        "LEVEL1_THERMAL_CONSTANTS": constants,
    }
    _write_mtl(folder / name / f"{name}_MTL", {key: group for key, group in groups.items() if group})
    return folder / name


def _write_mtl(stem, groups):
    text, xml, top = "", "", "LANDSAT_METADATA_FILE"
    for name, group in groups.items():
        lines = "".join(f"    {key} = {json.dumps(value)}\n" for key, value in group.items())
        text += f"  GROUP = {name}\n{lines}  END_GROUP = {name}\n"
        xml += f"<{name}>{''.join(f'<{key}>{value}</{key}>' for key, value in group.items())}</{name}>"
    stem.with_suffix(".txt").write_text(f"GROUP = {top}\n{text}END_GROUP = {top}\nEND\n")
    stem.with_suffix(".xml").write_text(f"<{top}>{xml}</{top}>")
    strings = {name: {key: str(value) for key, value in group.items()} for name, group in groups.items()}
    stem.with_suffix(".json").write_text(json.dumps({top: strings}))


def hls(folder, sensor="S30", date="20230625", ground=reflectance, cloud=CLOUD):
    """A granule's files, as a pattern would list them."""
    name = f"HLS.{sensor}.T30UWU.{datetime.fromisoformat(date):%Y%j}T110621.v2.0"
    bands = {band: common for band, (common, _) in SENTINEL2.items()} | {"B08": "nir_broad", "B8A": "nir"}
    if sensor == "L30":
        bands = {f"B0{number}": common for number, common in (OLI | {9: "cirrus"}).items()}
    layers = {band: np.where(cloud, 0.9, ground(common)) * 10_000 for band, common in bands.items()}
    if sensor == "L30":
        layers |= dict.fromkeys(("B10", "B11"), np.full(cloud.shape, (KELVIN - 273.15) * 100))
    for layer, values in (layers | {"SZA": cloud + 4000}).items():
        write(folder / f"{name}.{layer}.tif", values, 30, "int16")
    write(folder / f"{name}.Fmask.tif", np.where(cloud, 0b01000010, 0b01100000), 30, "uint8")
    return sorted(folder.glob(f"{name}.*"))


def stac_item(folder, catalogue="earth-search", date="20230630", ground=reflectance, cloud=CLOUD):
    """A Sentinel-2 L2A item's file, with relative hrefs, in the manner of one of three catalogues.

    "earth-search" has applied the offset and still declares it, "planetary" has done neither, and "copernicus"
    declares it in STAC 1.1's fields, and has each band at several resolutions.
    """
    name, assets = f"S2B_30UWU_{date}_0_L2A", {}
    for band in ("B02", "B03", "B04", "B08", "B8A", "B11", "SCL"):
        common, native = SENTINEL2.get(band, ("scl", 20))
        stored = np.where(cloud, 0.9, ground(common)) * 10_000 + 1000 * (catalogue != "earth-search")
        for metres in (60, native) if catalogue == "copernicus" else (native,):
            file = f"{band}_{metres}m.tif" if catalogue == "copernicus" else f"{band}.tif"
            write(folder / name / file, np.where(cloud, 8, 5) if band == "SCL" else stored, metres)
            key, fields = {
                "earth-search": (common, {"raster:bands": [{"nodata": 0, "scale": 1e-4, "offset": -0.1}]}),
                "planetary": (band, {"eo:bands": [{"name": band, "common_name": common.replace("nir08", "rededge")}]}),
                "copernicus": (file[:-4], {"bands": [{"name": band}], "raster:scale": 1e-4, "raster:offset": -0.1}),
            }[catalogue]
            assets[key] = {"href": f"./{file}", "type": "image/tiff", **({} if band == "SCL" else fields)}
    write(folder / name / "TCI.tif", np.stack([cloud * 255] * 3), 10, "uint8")
    assets = {"visual": {"href": "TCI.tif", "eo:bands": [{"name": b} for b in ("B04", "B03", "B02")]}} | assets
    properties = {"datetime": f"{datetime.fromisoformat(date):%F}T11:06:21Z", "platform": "Sentinel-2B"} | {
        "earth-search": {"s2:processing_baseline": "05.09", "earthsearch:boa_offset_applied": True},
        "planetary": {"s2:processing_baseline": "05.09"},
        "copernicus": {"processing:version": "05.09"},
    }[catalogue]
    item = {"type": "Feature", "stac_version": "1.0.0", "id": name, "geometry": None, "links": []}
    path = folder / name / f"{name}.json"
    path.write_text(json.dumps(item | {"properties": properties, "assets": assets}))
    return path


def archive(product, form):
    """A product's folder as "zip", "tar" or "gztar". As downloaded, only Sentinel-2's has a folder inside."""
    root, base = (product.parent, product.name) if product.suffix == ".SAFE" else (product, ".")
    return product.parent / shutil.make_archive(product.parent / product.name.removesuffix(".SAFE"), form, root, base)
