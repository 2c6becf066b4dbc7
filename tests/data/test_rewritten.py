"""Files that a spreadsheet or an annotation tool wrote are read right, or refused by name."""

import pytest
from PIL import Image

import ca_keras as ca
from ca_keras.data import folder_labels, sheets, tables
from tests.data.forms import folder, manifest, seen, sheet, table


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(header, form, cells):
    return header + "\n" + "".join(form.format(n=n, cell=c) + "\n" for n, c in enumerate(cells))


def details(cells, column="code"):
    read = sheets.read_sheet(
        sheet(rows(f"label;{column}", "p{n};{cell}", cells)), ["label", column]
    )
    return [own[column] for own in tables.read_details(read, [column]).values()]


# Each kind of column that identifies, as a function from its cells to what is read.
COLUMNS = {
    "label": lambda cells: seen(manifest(rows("path;label", "{n}.png;{cell}", cells)))["labels"],
    "details": details,
    "context": lambda cells: seen(manifest(rows("path;label;context", "{n}.png;a;{cell}", cells)))[
        "context"
    ],
    "task": lambda cells: seen(table(rows("who;x;y", "{cell};{n};1", cells), context="who"))[
        "labels"
    ],
    "condition": lambda cells: table(rows("run;x;y", "{cell};{n};1", cells), condition="run"),
}
REWRITTEN = [
    *(("tea", "jam", cell) for cell in ("5.01003E+12", "5,01E+012", "5e+12", "5010029000016.0")),
    *(("tea", "jam", cell) for cell in ("5,010,029,000,016", "5010030000000", "1234567890123450")),
    *(("tea", "jam", cell) for cell in ("#N/A", "#NAME?", "#REF!", "#DIV/0!", "#NV", "#¡VALOR!")),
    *(("tea", "jam", cell) for cell in ("#####", "Err:502", "1-Mar", "Sep-02", "01. Mrz")),
    *(
        ("tea", "jam", cell)
        for cell in ("3/4/2024", "2024-03-04 00:00:00", "04.03.2024", "1:02:00")
    ),
    ("12", "007", "7"),
    ("12", "13", "5.01003E+12"),
]


@pytest.mark.parametrize("column", COLUMNS)
def test_a_rewritten_identifier_is_refused_with_its_line(column):
    for cells in REWRITTEN:
        with pytest.raises(ca.InputError, match=r"line 4: .* spreadsheet") as caught:
            COLUMNS[column](cells)
        assert repr(cells[-1]) in str(caught.value)


@pytest.mark.parametrize("column", ["label", "details", "task"])
def test_an_apostrophe_keeps_such_a_cell(column):
    for *others, cell in REWRITTEN:
        assert COLUMNS[column]([*others, f"'{cell}"]) == [*others, cell]
    assert COLUMNS[column](['="007"', "'t Boerke"]) == ["007", "'t Boerke"]


@pytest.mark.parametrize("column", ["label", "details", "context", "task"])
def test_sound_identifiers_stay_as_typed(column):
    for cells in (
        ["001", "010", "100", "0"],
        ["5010029000016", "036000291452", "100000000000", "12345678901"],
        ["1E5", "E+12", "#1", "#tag", "MAR-01", "1-2", "7 Up", "May", "1/2", "10-20-30"],
        ["2024-03-04", "2024-03-05", "none"],
    ):
        assert COLUMNS[column](cells) == cells


def test_dates_are_kept_where_they_belong():
    months = ["Jan-24", "Feb-24"]
    assert COLUMNS["context"](months) == details(months, "best_before") == months
    for read in (COLUMNS["label"], details):
        with pytest.raises(ca.InputError, match="date"):
            read(months)
    with pytest.raises(ca.InputError, match="date that was turned"):
        details(["45355", "45621"], "best_before")


def test_barcodes_that_all_lost_a_zero_are_refused():
    with pytest.raises(ca.InputError, match="leading zero"):
        details(["36000291452"], "barcode")
    with pytest.raises(ca.InputError, match="leading zero"):
        COLUMNS["label"](["36000291452", "12345678905", "42100005264"])


CORNERS = "path,label,xmin,ymin,xmax,ymax"
SIZED, WITH_UNIT = CORNERS + ",width,height", CORNERS + ",box_unit"
BOX = "60,160,240,240"
# A header, the rest of each row for a photo of 600 by 800 when upright, and the box or refusal.
BOXES = {
    "pixels": (CORNERS, ["60,160,300,400"], BOX),
    "per cent": (CORNERS, ["10,20,50,50"], "line 2.*per cent.*box_unit"),
    "per cent with signs": (CORNERS, ["10%,20%,50%,50%"], "plain numbers"),
    "per cent beside the photo's size": (SIZED, ["10.5,20,50,100,600,800"], "per cent"),
    "fractions that overshoot": (CORNERS, ["0,0,1.002,1"], "fractions"),
    "per cent, as advised": (WITH_UNIT, ["10,20,50,50,Percent"], BOX),
    "fractions, as advised": (WITH_UNIT, ["0.1,0.2,0.5,0.5,fractions"], BOX),
    "thousandths, as advised": (WITH_UNIT, ["100,200,500,500,thousandths"], BOX),
    "pixels in a corner, as advised": (WITH_UNIT, ["10,20,50,50,pixels"], "10,20,40,30"),
    "one box in a corner": (CORNERS, ["10,20,50,50", "60,160,300,400"], BOX),
    "an unknown unit": (WITH_UNIT, ["1,2,5,5,cm"], "box_unit"),
    "boxes of a smaller copy": (CORNERS, [f"{n},20,290,390" for n in range(8)], "smaller copies"),
    "the photo's own size": (SIZED, ["60,160,300,400,600,800"], BOX),
    "the size of a smaller copy": (SIZED, ["30,80,150,200,300,400"], BOX),
    "the size of a larger copy": (SIZED, ["120,320,600,800,1200,1600"], BOX),
    "the size of the box": (SIZED, ["60,160,300,400,240,240"], BOX),
    "a size that the tool did not know": (SIZED, ["60,160,300,400,0,0"], BOX),
    "the size before turning": (SIZED, ["60,160,300,400,800,600"], "600 by 800.*EXIF"),
    "the size of a stretched copy": (SIZED, ["60,160,300,400,640,640"], "another shape"),
    "swapped axes": (CORNERS, ["160,60,700,300"], "x runs to the right"),
    "a width under xmax": (CORNERS, ["300,160,240,240"], "not its width"),
    "corners by number": ("path,label,x1,y1,x2,y2", ["60,160,300,400"], BOX),
    "edges by name": ("path,label,top,left,bottom,right", ["160,60,400,300"], BOX),
    "Roboflow's": (
        "filename,class,width,height,xmin,ymin,xmax,ymax",
        ["600,800,60,160,300,400"],
        BOX,
    ),
    "VoTT's": ("image,label,xmin,ymin,xmax,ymax", ["60,160,300,400"], BOX),
    **{
        names: (f"path,label,{names}", ["1,2,3,4"], "seems to have boxes as")
        for names in (
            "x,y,w,h",
            "x,y,width,height",
            "left,top,width,height",
            "x_center,y_center,w,h",
            "bbox_x,bbox_y,bbox_width,bbox_height",
            "bbox,a,b,c",
            "x0,y0,x1,y1",
        )
    },
}


@pytest.mark.parametrize("case", BOXES)
def test_boxes_in_other_conventions(case):
    header, cells, expected = BOXES[case]
    tags = Image.Exif()
    tags[0x0112] = 6
    Image.new("L", (800, 600)).save("p.jpg", exif=tags)
    text = rows(header, "p.jpg,a,{cell}", cells)
    if expected[0].isdigit() and "," in expected:
        assert manifest(text).files[-1] == f"p.jpg#xywh={expected}"
    else:
        with pytest.raises(ca.InputError, match=expected):
            manifest(text)


def test_columns_that_a_flag_names_are_no_box_and_no_path():
    corners = ["x1", "y1", "x2", "y2"]
    assert manifest("path,label,x1,y1,x2,y2\np.png,a,1,2,3,4\n", target=corners).files == ["p.png"]
    assert table("filename,x,y\np.png,1,2\n").columns == ("x",)
    assert "path" not in sheets.read_sheet(sheet("label,image,price\na,b,1\n"), ["label", "price"])


def test_web_addresses_must_be_downloaded():
    with pytest.raises(ca.InputError, match=r"line 3.*Download"):
        manifest("path,label\na.png,a\nhttps://example.com/b.png,b\n")


RANGE, KINDS = "stock/tea stock/jam shop/tea", "fruit/apple drinks/tea"
BOTH_FLAGS = "--same_classes.*--nocontext"
# Class folders, what the catalogue has, and the labels and contexts that result, or the refusal.
FOLDERS = {
    "contexts": (RANGE, {}, ("jam tea", "shop stock")),
    "contexts that are ignored": (RANGE, {"nocontext": True}, ("jam tea", "shop stock")),
    "cameras": ("cam1/tea Camera_2/tea", {}, ("tea", "Camera_2 cam1")),
    "categories": (KINDS, {}, ("drinks/tea fruit/apple", "")),
    "categories, as said": (KINDS, {"nocontext": True}, ("drinks/tea fruit/apple", "")),
    "a name in two categories": ("fruit/orange juice/orange", {}, BOTH_FLAGS),
    "the same, as said": ("a/x b/x", {"nocontext": True}, ("a/x b/x", "")),
    "contexts without a shared product": ("stock/tea shop/jam", {}, BOTH_FLAGS),
    "a flat folder later": ("apple pear", {"enrolled": ["fruit/apple"]}, ("fruit/apple pear", "")),
    "a category later": (KINDS, {"enrolled": ["apple"]}, ("apple drinks/tea", "")),
    "a second category": ("juice/x", {"enrolled": ["fruit/x"]}, ("juice/x", "")),
    "both categories again": ("a/x b/x", {"enrolled": ["a/x", "b/x"]}, ("a/x b/x", "")),
    "a flat folder of two categories": ("x", {"enrolled": ["a/x", "b/x"]}, "a/x, b/x"),
    "a known context": ("day/new", {"enrolled": ["x"], "contexts": ["day"]}, ("new", "day")),
    "a new context": ("shop/apple", {"enrolled": ["fruit/apple"]}, ("fruit/apple", "shop")),
    "new contexts of known products": ("a/x b/x", {"enrolled": ["x"]}, ("x", "a b")),
    "contexts that are in the labels": (
        RANGE,
        {"enrolled": ["stock/tea", "shop/tea"], "contexts": ["stock", "shop"]},
        ("shop/tea stock/jam stock/tea", "shop stock"),
    ),
    "lost zeros": ("7 12", {"enrolled": ["007", "012"]}, "without its zeros"),
}


@pytest.mark.parametrize("case", FOLDERS)
def test_folders_give_a_catalogue_each_product_once(case):
    places, catalogue, expected = FOLDERS[case]
    examples = folder(*(f"{place}/1.png" for place in places.split()))
    if isinstance(expected, str):
        with pytest.raises(ca.InputError, match=expected):
            folder_labels.as_products(examples, **catalogue)
        return
    found = folder_labels.as_products(examples, **catalogue)
    levels = found.main_context.levels if found.contexts else ()
    assert (" ".join(found.class_names), " ".join(levels)) == expected
    for path, label in zip(found.files, seen(found)["labels"], strict=True):
        assert path.split("/")[-2] == label.split("/")[-1]


def test_a_manifests_labels_are_kept_as_given(caplog):
    examples = manifest("path,label,context\n1.png,stock/tea,stock\n2.png,apple,shop\n")
    assert folder_labels.as_products(examples, ["fruit/apple"]) is examples
    assert "apple as fruit/apple" in caplog.text
