"""From font files and folders to the faces, families and alphabet to draw with."""

import collections
import dataclasses
import hashlib
import os
import pathlib
import re
from collections.abc import Iterable, Sequence

import numpy as np

from ood_jax.data.tasks.synbols.faces import ACCENTED, PLAIN, Face, read_faces
from ood_jax.errors import InputError
from ood_jax.progress import progress_bar

SUFFIXES = (".ttf", ".otf", ".ttc", ".otc")
# The rest of matplotlib's fonts are for mathematics.
BUNDLED = re.compile(r"DejaVu(?!.*Display).*|STIXGeneral.*|cm(b|r|ss|ti|tt)10")
FEW_FACES = 100
SHARED_LETTERS = 13  # Faces that draw this many of a to z alike are of one design.
MORE_FONTS = (
    "On Debian or Ubuntu, `apt install fonts-aenigma` adds about 450 decorative fonts, and "
    "fonts-adf-*, fonts-cmu, fonts-lato, fonts-linex and fonts-paratype together add over 200 "
    "text fonts. Any folder of .ttf or .otf files can also be given as fonts."
)
VARIANT = re.compile(
    r"(extra|ultra|semi|demi)?(thin|light|bold|black|condensed|cond|expanded|extended)?"
    r"|hairline|book|regular|medium|heavy|italic|oblique|upright|narrow|wide"
    r"|caption|display|titling|smallcaps|sc|no\d+"
)

Paths = str | os.PathLike | Iterable[str | os.PathLike]


@dataclasses.dataclass(frozen=True)
class FontSet:
    """Distinct faces that all draw the alphabet, in an order that only their contents decide."""

    faces: tuple[Face, ...]
    names: tuple[str, ...]
    family: np.ndarray  # int32 [faces]
    alphabet: str
    notes: tuple[str, ...]


def load_fonts(fonts: Paths = (), progress: bool = False) -> FontSet:
    """Checks every face in `fonts`, or else those of the system and of matplotlib.

    The alphabet has 48 letters if at least half of the usable faces draw them all, and the other
    faces are then left out. Otherwise it is a to z.
    """
    given = [fonts] if isinstance(fonts, str | os.PathLike) else list(fonts)
    files = _files(given) if given else [*system_fonts(), *bundled_fonts()]
    files = sorted({pathlib.Path(os.path.realpath(file)) for file in files})
    found: list[Face | str] = []
    with progress_bar("Checking fonts", len(files), "files", progress) as bar:
        for file in files:
            found += read_faces(file)
            bar.update()
    skipped = collections.Counter(face for face in found if isinstance(face, str))
    usable = [face for face in found if isinstance(face, Face)]
    faces = _distinct(usable)
    skipped["repeating another face"] = len(usable) - len(faces)
    if not faces:
        raise InputError(f"No font draws a to z. {_skipped(skipped, len(files))} {MORE_FONTS}")

    accented = [face for face in faces if face.has_accents]
    if 2 * len(accented) >= len(faces):
        skipped["without the accented letters"] = len(faces) - len(accented)
        faces, alphabet = accented, PLAIN + ACCENTED
        letters = f"The alphabet has 48 letters: a to z and {ACCENTED}."
    else:
        alphabet = PLAIN
        letters = (
            "The alphabet is a to z, not the paper's 48 letters, as accents are complete in only "
            f"{len(accented):,} of {_counted(len(faces), 'face')}."
        )
    family = _families(faces)
    listing = "".join(f"{face.digest}:{face.index}\n" for face in faces)
    notes = [
        f"Drawn with {_counted(len(faces), 'font face')} in "
        f"{_counted(int(family.max()) + 1, 'family', 'families')}. The paper has 1,120 fonts.",
        letters,
        _skipped(skipped, len(files)),
        f"The font list's hash is {hashlib.sha256(listing.encode()).hexdigest()[:12]}.",
    ]
    if len(faces) < FEW_FACES:
        notes.append(f"These are few fonts. {MORE_FONTS}")
    return FontSet(tuple(faces), _names(faces), family, alphabet, tuple(notes))


def system_fonts() -> list[pathlib.Path]:
    """The font files that are installed for this user."""
    from matplotlib import font_manager

    return [pathlib.Path(file) for file in font_manager.findSystemFonts()]


def bundled_fonts() -> list[pathlib.Path]:
    """The text fonts that come with matplotlib."""
    import matplotlib

    folder = pathlib.Path(matplotlib.get_data_path(), "fonts", "ttf")
    return sorted(file for file in folder.glob("*.ttf") if BUNDLED.fullmatch(file.stem))


def family_key(name: str) -> str:
    """A family's name without the weights and widths that many fonts append to it.

    >>> family_key("Quicksand Light"), family_key("Open Sans Semi-Condensed"), family_key("Black")
    ('quicksand', 'open sans', 'black')
    """
    first, *rest = re.split(r"[\s_-]+", name.strip().casefold())
    return " ".join([first, *(word for word in rest if not VARIANT.fullmatch(word))])


def _files(given: Sequence[str | os.PathLike]) -> list[pathlib.Path]:
    files = []
    for entry in given:
        if not isinstance(entry, str | os.PathLike) or not os.fspath(entry):
            raise InputError(f"fonts must be paths of font files or folders, not {entry!r}.")
        path = pathlib.Path(os.path.expanduser(entry))
        if os.path.isfile(path):
            files.append(path)
        elif not os.path.isdir(path):
            raise InputError(f"There is no font file or folder at {path}.")
        elif inside := [file for file in path.rglob("*") if _is_font(file)]:
            files += inside
        else:
            raise InputError(f"{path} holds no font files ({', '.join(SUFFIXES)}).")
    return files


def _is_font(file: pathlib.Path) -> bool:
    # A link to nothing is kept, so that it is counted as unreadable.
    return file.suffix.lower() in SUFFIXES and (os.path.isfile(file) or not os.path.exists(file))


def _distinct(faces: list[Face]) -> list[Face]:
    """One of each face. A copy has the same a to z, and another release has the same names."""
    seen: set[tuple] = set()
    kept = []
    for face in sorted(faces, key=lambda f: (not f.has_accents, f.name, f.digest, f.index)):
        marks = {face.shapes, (face.name, face.postscript_name)}
        if not marks & seen:
            kept.append(face)
        seen |= marks
    return sorted(kept, key=lambda face: face.name)


def _families(faces: list[Face]) -> np.ndarray:
    """Joins faces by name, and also by shared glyphs, as variants are often named apart."""
    _, family = np.unique([family_key(face.family) for face in faces], return_inverse=True)
    shapes = np.array([face.shapes for face in faces], np.uint32)
    for index, own in enumerate(shapes):
        alike = (shapes == own).sum(1) >= SHARED_LETTERS
        family[np.isin(family, family[alike])] = family[index]
    return np.unique(family, return_inverse=True)[1].astype(np.int32)


def _names(faces: list[Face]) -> tuple[str, ...]:
    uses: collections.Counter[str] = collections.Counter()
    names = []
    for face in faces:
        uses[face.name] += 1
        names.append(face.name if uses[face.name] == 1 else f"{face.name} ({uses[face.name]})")
    return tuple(names)


def _skipped(skipped: collections.Counter[str], files: int) -> str:
    read = f"Read {_counted(files, 'font file')} and skipped"
    reasons = ", ".join(f"{count:,} {why}" for why, count in sorted(skipped.items()) if count)
    return f"{read} {_counted(skipped.total(), 'face')}: {reasons}." if reasons else f"{read} none."


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
