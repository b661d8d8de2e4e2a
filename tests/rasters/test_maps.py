"""Class maps of other tools: codes, nodata and legends."""

import pickle

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_array_equal

from hemseg.errors import HemsegError
from hemseg.io.labels.maps import open_map
from hemseg.legend import Legend
from tests.helpers import write_raster

CODES = np.array([[0, 1, 2], [2, 5, 5]], "uint8")


def codes_of(data):
    classes = pickle.loads(pickle.dumps(open_map(data)))
    codes = classes.read(classes.grid.whole)
    assert codes.dtype.kind in "iu"
    return codes, classes.nodata


def test_nodata_in_every_form(tmp_path):
    with rasterio.open(masked := write_raster(tmp_path / "m.tif", CODES), "r+") as file:
        file.write_mask(CODES != 5)
    gaps = np.where(CODES == 5, np.nan, CODES)
    for data, nodata in (
        (write_raster(tmp_path / "a.tif", CODES, nodata=5), 5),
        (write_raster(tmp_path / "b.tif", np.nan_to_num(gaps, nan=-9999), nodata=-9999), -9999),
        (write_raster(tmp_path / "c.tif", np.nan_to_num(gaps, nan=-3e38).astype("float32"), nodata=-3e38), -1),
        *((form, -1) for form in (masked, gaps, np.ma.masked_equal(CODES, 5), xr.DataArray(gaps).chunk(1))),
    ):
        codes, found = codes_of(data)
        assert found == nodata
        assert_array_equal(codes, np.nan_to_num(gaps, nan=nodata))


def test_zero_is_a_class_unless_declared_otherwise(tmp_path):
    for data in (write_raster(tmp_path / "a.tif", CODES), CODES):
        codes, nodata = codes_of(data)
        assert (codes.tolist(), nodata, open_map(data).legend) == (CODES.tolist(), None, None)


def test_what_is_no_class_map():
    with pytest.raises(HemsegError, match=r"holds 0\.5"):
        codes_of(CODES / 2)
    with pytest.raises(HemsegError, match="has 3 bands"):
        open_map(np.stack([CODES] * 3))


def test_a_palette_alone_gives_colours(tmp_path):
    with rasterio.open(write_raster(tmp_path / "a.tif", CODES, nodata=0), "r+") as file:
        file.write_colormap(1, {0: (9, 9, 9), 1: (255, 0, 0), 5: (0, 0, 255)})
    assert open_map(tmp_path / "a.tif").legend == Legend.of([1, 5], colours={1: "#ff0000", 5: "#0000ff"})


def test_an_attribute_table_gives_names(tmp_path):
    columns = "".join(
        f'<FieldDefn index="{index}"><Name>{name}</Name><Type>{kind}</Type><Usage>0</Usage></FieldDefn>'
        for index, (name, kind) in enumerate((("VALUE", 0), ("Note", 2), ("Class_Name", 2)))
    )
    rows = '<Row index="0"><F>5</F><F>x</F><F>Forêt</F></Row><Row index="1"><F>2</F><F>y</F><F>Crop</F></Row>'
    table = f"<GDALRasterAttributeTable>{columns}{rows}</GDALRasterAttributeTable>"
    path = write_raster(tmp_path / "a.tif", CODES)
    (tmp_path / "a.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{table}</PAMRasterBand></PAMDataset>', "utf-8"
    )
    assert open_map(path).legend == Legend.of([2, 5], {2: "Crop", 5: "Forêt"})


def test_cf_flags_give_names():
    array = xr.DataArray(
        CODES, attrs={"flag_values": [0, 1, 2], "flag_meanings": "none open_water ice", "_FillValue": 0}
    )
    assert open_map(array).legend == Legend.of([1, 2], {1: "open water", 2: "ice"})


@pytest.mark.parametrize(
    ("titles", "rows", "names"),
    [
        ({"Min": 3, "Max": 4}, [(1, 1, "a"), (2, 2, "b"), (5, 5, "c")], {1: "a", 2: "b", 5: "c"}),
        ({"MIN": 0, "MAX": 0}, [(2, 5, "b"), (1, 2, "a"), (5, 6, "c")], dict(enumerate("abbbcc", 1))),
        ({"from": 3, "to": 4}, [(0.5, 1.5, "a"), (1.5, 2.5, "b")], {1: "a", 2: "b"}),
        ({"Count": 1, "Classvalue": 0}, [(9, 5, "c"), (9, 2, "b")], {2: "b", 5: "c"}),
    ],
)
def test_each_code_of_an_attribute_table_gets_its_own_name(tmp_path, titles, rows, names):
    columns = "".join(
        f'<FieldDefn index="{i}"><Name>{title}</Name><Type>{1 + i // 2}</Type><Usage>{usage}</Usage></FieldDefn>'
        for i, (title, usage) in enumerate([*titles.items(), ("Classname", 0)])
    )
    cells = "".join('<Row index="{}"><F>{}</F><F>{}</F><F>{}</F></Row>'.format(i, *row) for i, row in enumerate(rows))
    band = (
        f'<PAMRasterBand band="1"><GDALRasterAttributeTable>{columns}{cells}</GDALRasterAttributeTable></PAMRasterBand>'
    )
    path = write_raster(tmp_path / "a.tif", CODES)
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    assert open_map(path).legend.given_names == names


def test_arcgis_value_attribute_table(tmp_path):
    path = write_raster(tmp_path / "a.tif", CODES)
    columns = {
        "Value": [5, 2],
        "Count": [2.0, 2.0],
        "Class_name": ["Forêt", "Crop"],
        "Red": [0, 255],
        "Green": [128, 0],
        "Blue": [0, 0],
    }
    arrays = [np.array(each, object if name == "Class_name" else None) for name, each in columns.items()]
    pyogrio.raw.write(tmp_path / "a.tif.vat.dbf", None, arrays, list(columns), driver="ESRI Shapefile")
    assert open_map(path).legend == Legend((2, 5), ("Crop", "Forêt"), ("#ff0000", "#008000"))
