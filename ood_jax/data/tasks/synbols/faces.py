"""One font face: its glyphs as pixels, and whether they can serve as letters."""

import contextlib
import dataclasses
import logging
import pathlib
import re
import string
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ood_jax.digests import file_digest

if TYPE_CHECKING:
    from PIL.ImageFont import FreeTypeFont

PLAIN = string.ascii_lowercase
ACCENTED = "àáâäçèéêëìíîïñòóôöùúûü"  # The paper has 22 accented letters, and does not say which.
CHECK_EM = 40  # Pixels. Enough to tell accents apart.
MAX_EMS = 8  # Only a damaged outline is larger.
MAX_FACES_IN_FILE = 256
SYMBOL_NAME = re.compile(r"\bmaths?\b|symbol|dingbat|dings\b|keyboard", re.IGNORECASE)

# Why a face is skipped. Each follows a count in the notes.
BROKEN = "unreadable"
SYMBOLS = "of symbols or mathematics"
UNMAPPED = "with a letter missing"
BLANK = "with a blank letter"
ALIKE = "with two letters drawn alike"


@dataclasses.dataclass(frozen=True)
class Face:
    """A face that draws a to z."""

    path: pathlib.Path
    index: int  # Within a collection file.
    family: str
    style: str
    postscript_name: str
    digest: str  # Of the file.
    shapes: tuple[int, ...]  # Checksums of the pixels of a to z.
    has_accents: bool

    @property
    def name(self) -> str:
        return " ".join(f"{self.family} {self.style}".split())

    @property
    def is_bold(self) -> bool:
        return re.search("bold|black|heavy", self.name, re.IGNORECASE) is not None


def open_font(path: pathlib.Path, index: int, em: int) -> "FreeTypeFont":
    """The face at `em` pixels to the em."""
    from PIL import ImageFont

    # `truetype` would replace a broken file by a system font of the same name.
    return ImageFont.FreeTypeFont(path, em, index, layout_engine=ImageFont.Layout.BASIC)


def rasterise(font: "FreeTypeFont", letter: str) -> np.ndarray:
    """A letter's coverage, uint8 [H, W], cropped to its ink. A blank letter has size 0."""
    from PIL import Image, ImageDraw

    left, top, right, bottom = (int(edge) for edge in font.getbbox(letter))
    if max(right - left, bottom - top) > MAX_EMS * font.size:
        raise ValueError(f"The outline of {letter!r} is damaged.")
    canvas = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(canvas).text((-left, -top), letter, fill=255, font=font)
    ink = canvas.getbbox()
    return np.asarray(canvas.crop(ink)) if ink else np.zeros((0, 0), np.uint8)


def read_faces(path: pathlib.Path) -> list[Face | str]:
    """Each face in a file, or the reason that it cannot be used."""
    try:
        with path.open("rb") as file:
            header, digest = file.read(12), file_digest(path)
    except OSError:
        return [BROKEN]
    count = int.from_bytes(header[8:], "big") if header.startswith(b"ttcf") else 1
    if not 0 < count <= MAX_FACES_IN_FILE:
        return [BROKEN]
    found: list[Face | str] = []
    with _quiet("fontTools"):
        for index in range(count):
            try:
                found.append(_read_face(path, index, digest))
            except Exception:  # FreeType and each of fontTools' parsers fail in their own ways.
                found.append(BROKEN)
    return found


def _read_face(path: pathlib.Path, index: int, digest: str) -> Face | str:
    from fontTools.ttLib import TTFont

    font = open_font(path, index, CHECK_EM)
    family, style = (name or "" for name in font.getname())
    with path.open("rb") as file:
        tables = TTFont(file, fontNumber=index, lazy=True)
        cmap = tables.getBestCmap() or {}
        postscript_name = (tables["name"].getDebugName(6) or "") if "name" in tables else ""
    glyphs = {letter: cmap[ord(letter)] for letter in PLAIN + ACCENTED if ord(letter) in cmap}
    if SYMBOL_NAME.search(family) or _names_other_characters(glyphs):
        return SYMBOLS
    shapes: list[int] = []
    if fault := _check(font, PLAIN, glyphs, shapes):
        return fault
    if _looks_greek(font):
        return SYMBOLS
    plain = tuple(shapes)
    try:
        has_accents = _check(font, ACCENTED, glyphs, shapes) is None
    except (OSError, ValueError):
        has_accents = False
    family = family.strip() or postscript_name or f"Unnamed {digest[:8]}"
    return Face(path, index, family, style, postscript_name, digest, plain, has_accents)


def _check(
    font: "FreeTypeFont", letters: str, glyphs: dict[str, str], shapes: list[int]
) -> str | None:
    """The first fault among the letters, if any. Their checksums are added to `shapes`."""
    if any(letter not in glyphs for letter in letters):
        return UNMAPPED
    for letter in letters:
        pixels = rasterise(font, letter)
        if not pixels.size:
            return BLANK
        shape = zlib.crc32(pixels.tobytes(), len(pixels))
        if shape in shapes:
            return ALIKE
        shapes.append(shape)
    return None


def _names_other_characters(glyphs: dict[str, str]) -> bool:
    """Whether the glyphs in the places of a to z are mostly named as other things.

    >>> _names_other_characters({"a": "alpha", "b": "beta"}), _names_other_characters({"a": "A.sc"})
    (True, False)
    """
    from fontTools import agl

    meant = {letter: agl.toUnicode(glyphs[letter]) for letter in PLAIN if letter in glyphs}
    # Numbered names, such as cid00066, are no evidence either way.
    known = [
        text.lower() == letter for letter, text in meant.items() if text or glyphs[letter].isalpha()
    ]
    return 2 * sum(known) < len(known)


def _looks_greek(font: "FreeTypeFont") -> bool:
    """Old Greek fonts put chi, eta, mu and rho at c, h, m and r, where all four hang low."""
    _, top, _, baseline = font.getbbox("o")
    return all(font.getbbox(letter)[3] - baseline > (baseline - top) / 4 for letter in "chmr")


@contextlib.contextmanager
def _quiet(name: str) -> Iterator[None]:
    """Hides a library's remarks on the many fonts that bend the format harmlessly."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
