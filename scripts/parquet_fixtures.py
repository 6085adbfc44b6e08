"""Write small Parquet files, and their rows as JSON Lines, to test package rows.

Usage: python scripts/parquet_fixtures.py
"""

# mypy: disable-error-code="import-untyped, import-not-found"

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

TESTDATA = Path(__file__).resolve().parent.parent / "internal/data/corpus/rows/testdata"

Row = dict[str, Any]

# Every file has two row groups, of several pages each.
SMALL: Row = {
    "row_group_size": 25,
    "data_page_size": 64,
    "write_batch_size": 10,
    "write_statistics": False,
}
STRINGS = ("text", "messages.list.element.role", "messages.list.element.content")
LAYOUTS: dict[str, Row] = {
    **{
        codec: {"compression": codec}
        for codec in ("none", "snappy", "gzip", "zstd", "brotli", "lz4")
    },
    "plain": {"use_dictionary": False, "compression": "none"},
    "full-dictionary": {"dictionary_pagesize_limit": 64},
    "version-1": {"version": "1.0", "use_compliant_nested_type": False},
    "pages-v2": {"data_page_version": "2.0", "compression": "zstd"},
    "checksums": {"write_page_checksum": True, "compression": "none"},
    "statistics": {"write_statistics": True, "write_page_index": True},
    **{
        name: {
            "use_dictionary": False,
            "compression": "none",
            "column_encoding": dict.fromkeys(STRINGS, encoding),
        }
        for name, encoding in (
            ("delta-length", "DELTA_LENGTH_BYTE_ARRAY"),
            ("delta", "DELTA_BYTE_ARRAY"),
        )
    },
}


def row(i: int) -> Row:
    messages = [
        {"role": ("user", "assistant")[k % 2], "content": f"{k} é {i}"}
        for k in range(2 + i % 3)
    ]
    return {"id": i, "text": f"row {i % 17} 日本" + "!" * (i % 5), "messages": messages}


def chat(tools: list[Row] | None, **extra: object) -> Row:
    reply = {"role": "assistant", "content": "a", **extra}
    return {"tools": tools, "messages": [{"role": "user", "content": "q"}, reply]}


def write(name: str, table: pa.Table, **options: object) -> None:
    pq.write_table(table, TESTDATA / f"{name}.parquet", store_schema=False, **options)


def main() -> None:
    TESTDATA.mkdir(exist_ok=True)
    rows = [row(i) for i in range(40)]
    (TESTDATA / "rows.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
    table = pa.Table.from_pylist(rows)
    for name, options in LAYOUTS.items():
        write(f"rows-{name}", table, **SMALL | options)
    required = pa.schema([field.with_nullable(False) for field in table.schema])
    write("rows-required", table.cast(required), compression="none", **SMALL)

    counting = pa.table(
        {"text": [str(i * i) for i in range(700)]}
    )  # enough for several blocks of deltas
    write("squares", counting, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")

    odd: Row = {
        "text": ["a", None, ""],
        "messages": [[{"role": "user", "content": None, "turn": 1}], None, []],
        "number": [1, 2, 3],
        "nested": [[{"role": "user", "calls": [{"name": "f"}]}], None, None],
        "bytes": [b"a", b"\xff", b"c"],
    }
    write("odd", pa.table(odd))
    call = {"function": {"name": "f"}, "id": 1}
    write("chat-null", pa.Table.from_pylist([chat(None, tool_calls=None)]))
    write("chat-empty", pa.Table.from_pylist([chat([], tool_calls=[])]))
    for name, second in (
        ("tools", chat([call])),
        ("calls", chat([], tool_calls=[call])),
        ("weight", chat([], weight=0)),
    ):
        write(f"chat-{name}", pa.Table.from_pylist([chat([], tool_calls=[]), second]))
    write(
        "long",
        pa.table({"text": ["a" * (9 << 20)], "page": ["a" * (65 << 20)]}),
        compression="brotli",
    )


if __name__ == "__main__":
    main()
