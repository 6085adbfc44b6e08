"""Write Parquet files of pictures, as the hub has them, to test internal/data/imageset.

Picture i is 3 wide and 2 high, all of the colour (i, 2i, 3i), and has label i % 3.

Usage: python scripts/imageset_fixtures.py
"""

# mypy: disable-error-code="import-untyped, import-not-found"

import io
import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

TESTDATA = (
    Path(__file__).resolve().parent.parent / "internal/data/imageset" / "testdata"
)
ROWS = 7
NAMES = ["zebra", "ant", "bee"]
LABELS = [i % 3 for i in range(ROWS)]
IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def saved(picture: Image.Image, kind: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def images(**last: bytes | None) -> pa.StructArray:
    """Return the column of pictures, with some members of the last one replaced."""
    rows: list[dict[str, object]] = [
        {
            "bytes": saved(Image.new("RGB", (3, 2), (i, 2 * i, 3 * i)), "PNG"),
            "path": None if i % 2 else f"{i}.png",
        }
        for i in range(ROWS)
    ]
    rows[-1] |= last
    return pa.array(rows, IMAGE)


def write(
    name: str,
    columns: dict[str, Any],
    classes: dict[str, list[str]] | None = None,
    **options: object,
) -> None:
    table = pa.table(columns)
    if classes:
        features: dict[str, Any] = {
            column: {"names": names, "_type": "ClassLabel"}
            for column, names in classes.items()
        }
        features |= {"image": {"_type": "Image"}, "boxes": [{"_type": "Value"}]}
        description = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": description})
    pq.write_table(table, TESTDATA / f"{name}.parquet", row_group_size=4, **options)


def write_tables() -> None:
    plain, named = {"image": images(), "label": LABELS}, {"label": NAMES}
    write("good-hub", plain, named)
    write("good-plain", plain, named, use_dictionary=False, compression="none")
    write(
        "good-deltas",
        plain,
        named,
        use_dictionary=False,
        data_page_version="2.0",
        compression="zstd",
        column_encoding={
            "image.bytes": "DELTA_BYTE_ARRAY",
            "label": "DELTA_BINARY_PACKED",
        },
    )
    write(
        "good-cifar100",
        {"img": images(), "coarse_label": [0] * ROWS, "fine_label": LABELS},
        {"coarse_label": ["animal"], "fine_label": NAMES},
    )
    write(
        "good-unusual",
        {"id": range(ROWS), "photo": images(), "kind": pa.array(LABELS, pa.int8())},
        {"kind": NAMES},
    )
    write("numbers", {"image": images().field("bytes"), "labels": LABELS})
    write("words", plain | {"label": [NAMES[label] for label in LABELS]})

    for name, label in (("unlabelled", -1), ("null", None), ("beyond", 3)):
        write(name, plain | {"label": [*LABELS[:-1], label]}, named)
    write("withheld", plain | {"label": [-1] * ROWS}, named)
    write("huge", plain | {"label": [*LABELS[:-1], 2**32]})
    write("path", plain | {"image": images(bytes=None)})
    write("broken", plain | {"image": images(bytes=b"junk")})
    write("two-labels", plain | {"labels": LABELS})
    write("lists", plain | {"label": [[label] for label in LABELS]})
    write("two-images", {"left": images(), "right": images(), "label": LABELS})
    write("text", {"text": ["a"], "label": [0]})
    write("empty", {"image": images()[:0], "label": pa.array([], pa.int64())})


def write_pictures() -> None:
    """Write what Go cannot: files of the colour (200, 100, 50) in other modes."""
    colour = Image.new("RGB", (16, 16), (200, 100, 50))
    (TESTDATA / "cmyk.jpg").write_bytes(
        saved(colour.convert("CMYK"), "JPEG", quality=100)
    )
    (TESTDATA / "progressive.jpg").write_bytes(
        saved(colour, "JPEG", quality=100, progressive=True)
    )


if __name__ == "__main__":
    TESTDATA.mkdir(exist_ok=True)
    write_tables()
    write_pictures()
