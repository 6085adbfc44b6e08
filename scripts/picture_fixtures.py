"""Write small pictures, and what PIL and timm make of them, to test package picture.

Usage: python scripts/picture_fixtures.py
"""

# mypy: disable-error-code="import-untyped, import-not-found"

import base64
import gzip
import io
import itertools
import json
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from timm.data.transforms_factory import create_transform

TESTDATA = (
    Path(__file__).resolve().parent.parent / "internal/format/picture" / "testdata"
)
RNG = np.random.default_rng(0)

Files = Iterator[tuple[str, bytes]]
Case = dict[str, Any]

# PNG's colour types: their number, samples in a pixel, and depths.
PNG_KINDS = {
    "grey": (0, 1, (1, 2, 4, 8, 16)),
    "rgb": (2, 3, (8, 16)),
    "palette": (3, 1, (1, 2, 4, 8)),
    "grey-alpha": (4, 2, (8, 16)),
    "rgb-alpha": (6, 4, (8, 16)),
}
# Each pass's first column and row, and its steps across and down.
ADAM7 = (
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
)


def patches(width: int, height: int, mode: str = "RGB") -> Image.Image:
    """Draw patches of colour with hard edges, where resamplers differ most."""
    shape = (height // 3 + 1, width // 3 + 1, Image.getmodebands(mode))
    levels = RNG.choice(np.array([0, 70, 190, 255], np.uint8), shape)
    pixels = levels.repeat(3, 0).repeat(3, 1)[:height, :width]
    return Image.frombytes(mode, (width, height), pixels.tobytes())


def save(image: Image.Image, kind: str, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation: int, endian: str = "<") -> bytes:
    tags = Image.Exif()
    tags.endian = endian
    tags.update({0x010F: "A camera maker", 0x0112: orientation, 0x0131: "An editor"})
    return bytes(tags.tobytes())


def without(jpeg: bytes, marker: bytes) -> bytes:
    """Remove a JPEG's segments of one kind."""
    while (at := jpeg.find(marker, 0, jpeg.index(b"\xff\xda"))) >= 0:
        jpeg = jpeg[:at] + jpeg[at + 2 + int.from_bytes(jpeg[at + 2 : at + 4]) :]
    return jpeg


def reframed(jpeg: bytes, width: int, height: int, luma_blocks: int) -> bytes:
    """Lay a JPEG's blocks out anew, to get a subsampling that PIL only reads."""
    at = jpeg.index(b"\xff\xc0") + 5
    frame = struct.pack(">HHBBB", height, width, 3, 1, luma_blocks)
    return jpeg[:at] + frame + jpeg[at + len(frame) :]


def jpegs() -> Files:
    rgb = patches(21, 18)
    for progressive, suffix in ((False, ""), (True, "-progressive")):
        for ratio in ("4:4:4", "4:2:2", "4:2:0"):
            file = save(rgb, "JPEG", subsampling=ratio, progressive=progressive)
            yield ratio.replace(":", "") + suffix, file
        for mode, name in (("L", "grey"), ("CMYK", "cmyk")):
            file = save(patches(13, 10, mode), "JPEG", progressive=progressive)
            yield name + suffix, file
    yield "440", reframed(save(rgb, "JPEG", subsampling="4:2:2"), 21, 18, 0x12)
    yield "411", reframed(save(rgb, "JPEG", subsampling="4:2:0"), 37, 11, 0x41)
    yield "narrow", save(patches(4, 9), "JPEG")
    yield "one-pixel", save(patches(1, 1), "JPEG")
    yield "rgb", save(rgb, "JPEG", keep_rgb=True)
    yield "restarts", save(rgb, "JPEG", restart_marker_blocks=1)
    yield "webcam", without(save(rgb, "JPEG"), b"\xff\xc4")
    yield "two-frames", save(rgb, "MPO", save_all=True, append_images=[patches(8, 8)])
    yield "metadata", save(rgb, "JPEG", icc_profile=bytes(200_000), comment="a note")
    inks = save(patches(13, 10, "CMYK"), "JPEG")
    yield "cmyk-unmarked", without(inks, b"\xff\xee")
    transform = inks.index(b"Adobe") + 11
    yield "ycck", inks[:transform] + b"\x02" + inks[transform + 1 :]
    for orientation in range(1, 9):
        tags = exif(orientation, "<>"[orientation % 2])
        yield f"turned-{orientation}", save(rgb, "JPEG", exif=tags)


def png(samples: NDArray[Any], kind: int, depth: int, lace: bool, key: bool) -> bytes:
    """Write any kind of PNG. With key, its first pixel's colour is transparent."""

    def chunk(name: bytes, body: bytes) -> bytes:
        return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)

    def pack(row: NDArray[Any]) -> bytes:
        bits = row.reshape(-1, 1) >> np.arange(depth - 1, -1, -1) & 1
        return b"\0" + bytes(np.packbits(bits.astype(np.uint8)))

    height, width, _ = samples.shape
    header = struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, lace)
    file = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header)
    if kind == 3:
        file += chunk(b"PLTE", RNG.bytes(3 << depth))
    if key:
        first = samples[0, 0].astype(">u2").tobytes()
        file += chunk(b"tRNS", bytes(int(samples[0, 0, 0]) + 1) if kind == 3 else first)
    passes = [samples[y::dy, x::dx] for x, y, dx, dy in ADAM7] if lace else [samples]
    rows = b"".join(pack(row) for part in passes for row in part if row.size)
    return file + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def pngs() -> Files:
    for name, (kind, count, depths) in PNG_KINDS.items():
        for depth in depths:
            samples = RNG.integers(1 << depth, size=(6, 9, count))
            samples[1, :, -1] = 0  # where there is alpha, a row is hidden
            yield f"{name}-{depth}", png(samples, kind, depth, False, False)
            yield f"{name}-{depth}-interlaced", png(samples, kind, depth, True, False)
            if "alpha" not in name:
                yield f"{name}-{depth}-key", png(samples, kind, depth, False, True)
    for mode, name in (("L", "grey"), ("RGB", "rgb")):
        yield f"{name}-turned", save(patches(7, 5, mode), "PNG", exif=exif(6))
    frames = [patches(7, 5)]
    yield "animated", save(patches(7, 5), "PNG", save_all=True, append_images=frames)


def large() -> Files:
    """Yield blank pictures, big enough for each part of their memory to show."""
    size = (641, 481)
    for mode, progressive in itertools.product(("L", "RGB", "CMYK"), (False, True)):
        file = save(Image.new(mode, size), "JPEG", progressive=progressive)
        yield f"{mode}-{progressive=}.jpg", file
    yield "444.jpg", save(Image.new("RGB", size), "JPEG", subsampling="4:4:4")
    yield "rgb.jpg", save(Image.new("RGB", size), "JPEG", keep_rgb=True)
    yield "turned.jpg", save(Image.new("RGB", size), "JPEG", exif=exif(6))
    for name, (kind, count, depths) in PNG_KINDS.items():
        blank = np.zeros((*size, count), int)
        yield f"{name}.png", png(blank, kind, depths[0], False, "alpha" not in name)
        yield f"{name}-interlaced.png", png(blank, kind, depths[-1], True, False)
    yield "wide.png", png(np.zeros((1, 65535, 4), int), 6, 16, True, False)
    yield "tall.png", png(np.zeros((65535, 1, 1), int), 0, 8, False, False)


def opened(file: bytes, channels: int) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":  # PIL clips these, and takes the high byte of all others
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.info.pop("transparency", None)  # it would be dropped with a warning
    return image.convert("RGB").convert("L" if channels == 1 else "RGB")


def decoded(name: str, file: bytes) -> Case:
    rgb = opened(file, 3)
    return {
        "name": name,
        "file": file,
        "stored": 1 if name.startswith("grey") else 3,
        "view": {"channels": 3, "height": rgb.height, "width": rgb.width},
        "want": np.asarray(rgb).transpose(2, 0, 1).tobytes(),
        "luma": opened(file, 1).tobytes(),
    }


def rendered() -> Iterator[Case]:
    sources = {
        "wide": save(patches(50, 37), "PNG"),
        "tall-grey": save(patches(23, 61, "L"), "PNG"),
        "small": save(patches(5, 7), "PNG"),
        "large": save(patches(30, 20).resize((301, 203), 0), "PNG"),
        "thread": save(patches(1, 90), "PNG"),
        "turned": save(patches(31, 24), "PNG", exif=exif(7)),
    }
    views = (
        (3, 14, 14, 0.875, "bicubic"),
        (3, 12, 12, 0.95, "bilinear"),
        (1, 13, 13, 1.0, "bicubic"),
        (3, 9, 15, 0.9, "bilinear"),  # timm resizes for an oblong with no other filter
        (1, 20, 20, 1.15, "bilinear"),
    )
    for (name, file), view in itertools.product(sources.items(), views):
        channels, height, width, share, how = view
        transform = create_transform(
            view[:3], crop_pct=share, interpolation=how, normalize=False
        )
        keys = ("channels", "height", "width", "cropPct", "filter")
        yield {
            "name": f"{name}-{channels}x{height}x{width}",
            "file": file,
            "view": dict(zip(keys, view, strict=True)),
            "want": transform(opened(file, channels)).numpy().tobytes(),
        }


def main() -> None:
    cases = {
        "decoded": [decoded(name + ".jpg", file) for name, file in jpegs()]
        + [decoded(name + ".png", file) for name, file in pngs()],
        "rendered": list(rendered()),
        "large": [{"name": name, "file": file} for name, file in large()],
        "foreign": [
            {"name": kind.lower(), "file": save(patches(4, 4), kind)}
            for kind in ("GIF", "WEBP", "BMP", "TIFF")
        ],
    }
    text = json.dumps(cases, default=lambda data: base64.b64encode(data).decode())
    TESTDATA.mkdir(exist_ok=True)
    (TESTDATA / "pictures.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main()
