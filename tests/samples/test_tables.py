import numpy as np
import pytest
import shapely

from hemseg import HemsegError, open_samples
from hemseg.io.labels.tables import read_table
from tests.samples.drawing import in_world, utm_grid

PIXELS = [(3, 5), (40, 70), (59, 0)]
NAMES = ["Forêt", "Shrub, grass", "Forêt"]


def table(header, row, crs="EPSG:4326"):
    places = shapely.get_coordinates(in_world(shapely.points(np.array(PIXELS)[:, ::-1] + 0.5), crs))
    return "\n".join([header, *(row(x, y, name) for (x, y), name in zip(places, NAMES, strict=True))]) + "\n"


CLEAN = table("lon,lat,cover", '{:.6f},{:.6f},"{}"'.format)
EUROPEAN = table("Lat;LON;Cover", "{1:.6f};{0:.6f};{2}".format).replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "byte order mark and CRLF": "\ufeff" + EUROPEAN.replace("\n", "\r\n"),
    "title rows": "Survey, May, 2024\n\nExported;today\n" + EUROPEAN,
    "padded title and empty rows": "Survey;;;\n;;;\n" + EUROPEAN.replace("\n", ";\n") + ";;;\n",
    "separator hint": "sep=;\n" + EUROPEAN,
    "tabs": EUROPEAN.replace(";", "\t"),
    "spaces": table(" Longitude (°) , Latitude (°) , cover", ' {:.6f} , {:.6f} , "{}" '.format),
    "true minus": CLEAN.replace("-", "−"),
    "row names": table('"",lon,lat,cover', '7,{:.6f},{:.6f},"{}"'.format),
    "two files joined": CLEAN.replace('grass"\n', 'grass"\nlon,lat,cover\n'),
    "missing values": CLEAN + "-2.999,48.75,NA\n,,Forêt\n",
    "the scene's CRS": table("X,Y,cover", '{},{},"{}"'.format, "EPSG:32630"),
    "thousands": table("Easting (m);Northing (m);cover", "{:,.0f};{:,.0f};{}".format, "EPSG:32630"),
}


def open_text(tmp_path, text, **options):
    (tmp_path / "points.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return open_samples(tmp_path / "points.csv", utm_grid(), **options)


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_points(tmp_path, form):
    samples = open_text(tmp_path, SAVED[form])
    assert list(zip(samples.points.rows, samples.points.columns, strict=True)) == PIXELS
    assert [samples.legend.names[index] for index in samples.points.classes] == NAMES


def test_coordinates_in_another_crs_need_it_named(tmp_path):
    text = table("x,y,cover", '{},{},"{}"'.format, "EPSG:3035")
    with pytest.raises(HemsegError, match="has no CRS"):
        open_text(tmp_path, text)
    assert open_text(tmp_path, text, crs=3035).points.rows.tolist() == [3, 40, 59]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("lon,lat", "a,b"), "lon and lat, or x and y; its header is: a, b, cover"),
        (CLEAN.replace("lon,lat", "lat,lon"), "wholly outside"),
        (CLEAN + "3°W,48.75,Forêt\n", "line 5: lon is '3°W'"),
        (CLEAN.replace('"Shrub, grass"', "Shrub, grass"), "line 3: found 4 cells"),
        (CLEAN + '-2.999,48.75,"Forêt\n-2.999,48.75,Eau\n', "line 5.*quotation mark"),
        (CLEAN.replace("cover", "lat"), "two columns headed 'lat'"),
        ("lon,lat,cover\n", "holds no samples"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(HemsegError, match=message):
        open_text(tmp_path, text)


def test_cells_stay_text_and_keep_their_line_numbers(tmp_path):
    (tmp_path / "names.csv").write_text("Clusters\ncode,name\n01,NA\n\n2,=1+1\n3\n")
    assert read_table(tmp_path / "names.csv").to_dict() == {
        "code": {3: "01", 5: "2", 6: "3"},
        "name": {3: "NA", 5: "=1+1", 6: ""},
    }
