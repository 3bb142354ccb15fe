import dataclasses
import json
import shutil
import string

import h5py
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTCollection, TTFont
from scipy import stats

from ood_jax.data.tasks.synbols import (
    SYNBOLS_SPLITS,
    Synbols,
    draw_synbols,
    drawing,
    fonts,
    read_synbols,
    split_synbols,
)
from ood_jax.data.tasks.synbols.faces import ACCENTED
from ood_jax.errors import InputError

PLAIN = string.ascii_lowercase
BUNDLED = {file.stem: file for file in fonts.bundled_fonts()}
SANS = BUNDLED["DejaVuSans"]


def build_font(path, design, family=None, style="Regular", letters=PLAIN, boxes=None, names=None):
    """A font of upright bars: the design decides their width, and the letter their height."""

    def bar(box):
        pen = TTGlyphPen(None)
        if box:
            bottom, top, width = box
            pen.moveTo((0, bottom))
            for corner in (0, top), (width, top), (width, bottom):
                pen.lineTo(corner)
            pen.closePath()
        return pen.glyph()

    usual = {c: (0, 800 + 30 * i, 200 + 30 * design) for i, c in enumerate(letters)}
    named = {c: f"uni{ord(c):04X}" for c in letters} | (names or {})
    glyphs = {".notdef": bar((0, 500, 500))}
    glyphs |= {named[c]: bar(box) for c, box in (usual | (boxes or {})).items()}
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord(c): named[c] for c in letters})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=2500, descent=-500)
    builder.setupNameTable({"familyName": family or f"Bars{design}", "styleName": style})
    builder.setupPost()
    builder.save(path)
    return path


@pytest.fixture(autouse=True)
def _no_system_fonts(monkeypatch):
    monkeypatch.setattr(fonts, "system_fonts", list)


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "my fonts").mkdir()
    return path


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """Ten families of two faces each."""
    path = tmp_path_factory.mktemp("many fonts")
    for design in range(20):
        family = f"Bars{design // 2}" + " Light" * (design % 2)
        build_font(path / f"bar {design}.ttf", design, family)
    return path


@pytest.fixture
def masks(monkeypatch):
    """Makes the generator draw white on black."""
    monkeypatch.setattr(drawing, "paint", lambda coverage, rng: coverage[..., None])


def attributes(count=20_000, families=20, seed=0, target="letter"):
    """The default distribution, without the cost of drawing it."""
    rng = np.random.default_rng(seed)
    font = rng.integers(3 * families, size=count, dtype=np.int32)
    return Synbols(
        images=np.zeros((count, 1, 1, 3), np.uint8),
        letter=rng.integers(48, size=count, dtype=np.int32),
        font=font,
        family=font // 3,
        scale=0.6 * np.exp(0.2 * rng.normal(size=count)),
        rotation=0.3 * rng.normal(size=count),
        translation=rng.uniform(-0.9, 0.9, (count, 2)),
        letter_names=tuple(PLAIN + ACCENTED),
        font_names=tuple(map(str, range(3 * families))),
        target=target,
    )


def ink_box(mask):
    """The lowest and highest (x, y) of the ink."""
    points = np.argwhere(mask > 64)[:, ::-1]
    return points.min(0), points.max(0) + 1


def moments(mask):
    """The covariance of the ink's (x, y)."""
    return np.cov(np.argwhere(mask)[:, ::-1].T, aweights=mask[mask > 0], ddof=0)


def test_draws_without_system_fonts_and_says_how_to_get_more():
    synbols = draw_synbols(40)
    assert (synbols.images.shape, synbols.images.dtype) == ((40, 32, 32, 3), np.uint8)
    assert {array.dtype.name for array in (synbols.labels, synbols.font, synbols.family)} == {
        "int32"
    }
    assert synbols.labels is synbols.letter
    assert len(set(synbols.class_names)) == 48
    assert "16 font faces in 4 families" in synbols.notes[0]
    assert "fonts-aenigma" in synbols.notes[-1]
    with pytest.raises(InputError, match=r"at least 10 font families.* 4\..*fonts-aenigma"):
        split_synbols(synbols, "font")


@pytest.mark.parametrize(
    ("kind", "target", "median", "spread", "turn"),
    [("default", "letter", 0.6, 0.2, 0.3), ("Less_Variation", "font", 0.5, 0.1, 0.1)],
)
def test_attributes_follow_the_papers_distributions(bars, kind, target, median, spread, turn):
    synbols = draw_synbols(1500, kind, fonts=[bars], image_size=8)
    assert synbols.target == target
    assert synbols.labels is getattr(synbols, target)
    assert len(synbols.class_names) == synbols.labels.max() + 1
    for values, law in [
        (synbols.scale, stats.lognorm(spread, scale=median)),
        (synbols.rotation, stats.norm(0, turn)),
        *((axis, stats.uniform(-0.9, 1.8)) for axis in synbols.translation.T),
    ]:
        assert stats.kstest(values, law.cdf).pvalue > 1e-3
    for values in synbols.letter, synbols.font:
        assert stats.chisquare(np.bincount(values)).pvalue > 1e-3
    designs = np.array([name.split()[0] for name in synbols.font_names])[synbols.font]
    assert len(set(zip(designs, synbols.family, strict=True))) == len(set(synbols.family)) == 10


@pytest.mark.usefixtures("masks")
def test_pixels_show_the_recorded_attributes(bars):
    synbols = draw_synbols(60, "less_variation", fonts=[bars], image_size=96)
    for row, mask in enumerate(synbols.images[..., 0]):
        # A bar of length L has variance L^2 / 12 along it.
        variances, axes = np.linalg.eigh(moments(mask))
        width, length = np.sqrt(12 * variances)
        assert length / 96 == pytest.approx(synbols.scale[row], rel=0.03)
        family, *light, _ = synbols.font_names[synbols.font[row]].split()
        design = 2 * int(family.removeprefix("Bars")) + len(light)
        shape = (200 + 30 * design) / (800 + 30 * synbols.letter[row])
        assert width / length == pytest.approx(shape, abs=0.02)
        if shape < 0.7:
            # Turned clockwise, the top of a bar is to the right, where y is lower.
            lean = np.arctan(-axes[0, 1] / axes[1, 1])
            assert lean == pytest.approx(synbols.rotation[row], abs=0.01)
        low, high = ink_box(mask)
        corner = (synbols.translation[row] + 1) / 2 * (96 - (high - low))
        np.testing.assert_allclose(low, corner, atol=1.2)


@pytest.mark.usefixtures("masks")
@pytest.mark.parametrize(("style", "thickened"), [("Regular", 0.5), ("Bold", 0)])
def test_half_are_slanted_and_half_are_made_bold(folder, style, thickened):
    file = build_font(folder / "bars.ttf", 0, style=style)
    synbols = draw_synbols(200, fonts=file, image_size=64)
    slanted, bold = [], []
    for row in np.flatnonzero(synbols.scale < 0.8):
        covariance = moments(synbols.images[row, ..., 0])
        cos, sin = np.cos(synbols.rotation[row]), np.sin(synbols.rotation[row])
        undone = [
            np.array([[cos, sin], [-sin, cos]]) @ np.array([[1, 0], [-shear, 1]])
            for shear in (0, 0.2)
        ]
        upright = [undo @ covariance @ undo.T for undo in undone]
        slanted.append(np.argmin([abs(matrix[0, 1]) for matrix in upright]))
        width, length = np.sqrt(np.diag(upright[slanted[-1]]))
        bold.append(width / length > 1.1 * 200 / (800 + 30 * synbols.letter[row]))
    assert np.mean(slanted) == pytest.approx(0.5, abs=0.12)
    assert np.mean(bold) == pytest.approx(thickened, abs=0.12)


@hypothesis.given(
    st.floats(0.3, 0.65), st.floats(-3, 3), st.booleans(), st.floats(-1, 1), st.floats(-1, 1)
)
def test_a_placed_glyph_keeps_all_its_ink(scale, rotation, slant, x, y):
    glyph = np.pad(np.full((60, 20), 255, np.uint8), 2)
    maps = drawing.linear_maps(np.array([scale]), np.array([rotation]), np.array([slant]))
    (mask,) = drawing.place(glyph, maps, np.array([[x, y]]), 32)
    # Neither rotation nor shear changes an area. An edge is within an eighth of a pixel.
    length = 32 * scale
    perimeter = 2 * (length + length / 3)
    assert mask.sum() / 255 == pytest.approx(length**2 / 3, abs=perimeter / 8)


def test_fine_stripes_average_to_grey():
    glyph = np.pad(np.tile(np.array([255, 0], np.uint8), (64, 32)), 2)
    (mask,) = drawing.place(glyph, 0.7 * np.eye(2)[None], np.zeros((1, 2)), 32)
    assert np.abs(mask[8:24, 8:24] - 127.5).max() <= 64  # One sample in four.


def test_a_radial_gradient_runs_between_its_two_circles():
    t, angle, dx, dy = np.random.default_rng(0).random((4, 100))
    radius = (1 - t) * 2 + t * 0.1
    x, y = t * dx + radius * np.cos(7 * angle), t * dy + radius * np.sin(7 * angle)
    np.testing.assert_allclose(drawing.between_circles(x, y, dx, dy), t, atol=1e-9)


def test_colours_span_the_range_and_differ_between_ink_and_ground():
    coverage = np.zeros((200, 32, 32), np.uint8)
    coverage[:, :, 16:] = 255
    images = drawing.paint(coverage, np.random.default_rng(0)).astype(float)
    assert images.min((1, 2, 3)).max() < 10
    assert images.max((1, 2, 3)).min() > 245
    assert np.abs(images[:, :, 16] - images[:, :, 15]).mean() > 50
    # Second differences cancel a gradient, and multiply the noise's variance by 6.
    noise = stats.median_abs_deviation(np.diff(images, 2, axis=1), None, scale="normal") / 6**0.5
    assert noise == pytest.approx(2.55, rel=0.15)


def test_only_the_seed_and_the_fonts_contents_matter(folder, monkeypatch):
    files = [SANS, BUNDLED["STIXGeneral"]]
    (folder / "in here").mkdir()
    for file, name in zip(files, ["in here/z.TTF", "a b.ttf"], strict=True):
        shutil.copy(file, folder / name)
    monkeypatch.setenv("HOME", str(folder.parent))
    first = draw_synbols(20, fonts=files)
    for same in files[::-1] + files, ["~/my fonts"]:
        again = draw_synbols(20, fonts=same)
        np.testing.assert_array_equal(again.images, first.images)
        assert (again.notes, again.font_names) == (first.notes, first.font_names)
    assert not np.array_equal(draw_synbols(20, fonts=files, seed=1).images, first.images)
    assert draw_synbols(1, fonts=SANS).notes[3] != first.notes[3]


def test_bad_fonts_are_skipped_and_counted(folder, capfd):
    good = build_font(folder / "good.ttf", 0)
    build_font(folder / "renamed.ttf", 0, "Copy")
    build_font(folder / "next release.ttf", 1, "Bars0")
    build_font(folder / "blank.ttf", 2, boxes={"q": None})
    build_font(folder / "twins.ttf", 3, boxes=dict.fromkeys("il", (0, 500, 100)))
    build_font(folder / "no z.ttf", 4, letters=PLAIN[:-1])
    build_font(folder / "maths.ttf", 5, "Bars Math")
    build_font(folder / "named.ttf", 6, names={c: f"uni22{i + 10:02}" for i, c in enumerate(PLAIN)})
    hanging = {c: (-600, 100 * i, 300) for i, c in enumerate("chmr")}
    build_font(folder / "greek.ttf", 7, boxes=hanging)
    build_font(folder / "huge.ttf", 8, boxes={"a": (0, 30_000, 30_000)})
    (folder / "cut.ttf").write_bytes(good.read_bytes()[:300])
    (folder / "DejaVuSans.ttf").write_text("<html>Not found</html>")
    (folder / "empty.otf").touch()
    (folder / "link.ttf").symlink_to(folder / "gone")
    (folder / "licence.txt").write_text("Not a font.")
    synbols = draw_synbols(5, fonts=[folder])
    assert synbols.font_names == ("Bars0 Regular",)
    assert synbols.notes[2] == (
        "Read 14 font files and skipped 13 faces: 3 of symbols or mathematics, 2 repeating another "
        "face, 5 unreadable, 1 with a blank letter, 1 with a letter missing, 1 with two letters "
        "drawn alike."
    )
    assert capfd.readouterr().err == ""


def test_matplotlibs_symbol_fonts_are_not_taken_for_letters():
    with pytest.raises(InputError, match=r"No font draws a to z.*2 of symbols.*fonts-aenigma"):
        draw_synbols(5, fonts=[SANS.with_name(f"{name}.ttf") for name in ("cmsy10", "cmex10")])


def test_accents_are_used_if_half_of_the_faces_have_them(folder):
    build_font(folder / "full.ttf", 0, letters=PLAIN + ACCENTED)
    build_font(folder / "blank accent.ttf", 1, letters=PLAIN + ACCENTED, boxes={"ñ": None})
    chosen = fonts.load_fonts(folder)
    assert (len(chosen.alphabet), chosen.names) == (48, ("Bars0 Regular",))
    assert "1 without the accented letters" in chosen.notes[2]
    build_font(folder / "plain.ttf", 2)
    chosen = fonts.load_fonts(folder)
    assert (chosen.alphabet, len(chosen.faces)) == (PLAIN, 3)
    assert "alphabet is a to z" in chosen.notes[1]


def test_collections_are_opened_and_shared_glyphs_make_one_family(tmp_path, folder):
    files = [
        build_font(tmp_path / "a.ttf", 0, "Alder"),
        build_font(tmp_path / "b.ttf", 0, "Birch", boxes={"g": (0, 400, 400)}),
        build_font(tmp_path / "c.ttf", 1, "Cedar"),
    ]
    with TTCollection() as collection:
        collection.fonts = [TTFont(file) for file in files]
        collection.save(folder / "trees.ttc")
    assert fonts.load_fonts(folder).family.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"count": 0}, "count must be a whole number"),
        ({"count": 10**12}, "count must be at most"),
        ({"image_size": 4}, "size must be a whole number of at least 8"),
        ({"image_size": 10**6}, "size must be at most"),
        ({"count": 10**7, "image_size": 512}, "GiB of memory"),
        ({"seed": -1}, "seed must be"),
        ({"kind": "less-variations"}, "Did you mean 'less_variation'"),
        ({"kind": "less_variation"}, r"at least 10 usable font faces, not 1\..*fonts-aenigma"),
        ({"fonts": ["no such fonts"]}, "no font file or folder at no such fonts"),
        ({"fonts": [""]}, "must be paths"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        draw_synbols(**{"count": 5, "fonts": [SANS], **settings})


def test_a_folder_without_fonts_is_refused(folder):
    with pytest.raises(InputError, match="my fonts holds no font files"):
        draw_synbols(5, fonts=[SANS, folder])


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("scale", stats.lognorm(0.2, scale=0.6)),
        ("Rotation", stats.norm(0, 0.3)),
        ("x_translation", stats.uniform(-0.9, 1.8)),
    ],
)
def test_continuous_splits_hold_out_both_tails(name, law):
    synbols = attributes()
    values = {"scale": synbols.scale, "Rotation": synbols.rotation}.get(
        name, synbols.translation[:, 0]
    )
    parts = split_synbols(synbols, name)
    assert np.bincount(parts).tolist() == [12_000, 4_000, 4_000]
    training, validation, test = (values[parts == part] for part in range(3))
    assert validation.max() < training.min() < training.max() < test.min()
    np.testing.assert_allclose([training.min(), training.max()], law.ppf([0.2, 0.8]), atol=0.015)


@pytest.mark.parametrize(
    ("name", "field", "sizes"), [("font", "family", [12, 4, 4]), ("char", "letter", [29, 9, 10])]
)
def test_discrete_splits_are_disjoint_and_shuffled(name, field, sizes):
    synbols = attributes(target="letter" if name == "font" else "font")
    values = getattr(synbols, field)
    parts = split_synbols(synbols, name)
    held = [set(values[parts == part]) for part in range(3)]
    assert [len(part) for part in held] == sizes
    assert len(set.union(*held)) == sum(sizes)
    assert set(values[split_synbols(synbols, name, seed=1) == 2]) != held[2]


def test_the_compositional_split_holds_out_combinations():
    synbols = attributes()
    parts = split_synbols(synbols, "compositional")
    np.testing.assert_allclose(np.bincount(parts) / len(parts), [0.44, 0.28, 0.28], atol=0.01)
    scale = stats.lognorm(0.2, scale=0.6).cdf(synbols.scale)
    rotation = stats.norm(0, 0.3).cdf(synbols.rotation)
    table = [
        [set(parts[(abs(scale - s) < 0.08) & (abs(rotation - r) < 0.08)]) for r in (0.3, 0.7, 0.9)]
        for s in (0.3, 0.7, 0.9)
    ]
    assert table == [[{0}, {2}, {1}], [{1}, {0}, {2}], [{2}, {1}, {0}]]


@hypothesis.given(st.sampled_from(SYNBOLS_SPLITS), st.integers(1, 80), st.integers(0, 2**32))
def test_a_split_has_three_parts_or_is_refused(name, count, seed):
    synbols = attributes(count, seed=seed, target="font" if name == "char" else "letter")
    try:
        parts = split_synbols(synbols, name, seed)
    except InputError:
        assert count < 40
        return
    assert (parts.shape, parts.dtype, set(parts)) == ((count,), np.int8, {0, 1, 2})
    np.testing.assert_array_equal(split_synbols(synbols, name, seed), parts)


def test_the_iid_split_has_exact_sizes_and_follows_the_seed():
    first, second = (split_synbols(attributes(100), "IID", seed) for seed in (0, 1))
    assert np.bincount(first).tolist() == [60, 20, 20]
    assert (first != second).any()


@pytest.mark.parametrize(
    ("synbols", "name", "message"),
    [
        (attributes(99), "char", "the target is the letter"),
        (attributes(99, target="font"), "font", "the target is the font"),
        (attributes(99, families=9), "font", r"have 9\..*fonts-aenigma"),
        (attributes(2), "iid", "no images for test"),
        (dataclasses.replace(attributes(99), scale=np.ones(99)), "compositional", "Cutting scale"),
        (attributes(99), "x-translation", "Did you mean 'x_translation'"),
    ],
)
def test_meaningless_splits_are_refused(synbols, name, message):
    with pytest.raises(InputError, match=message):
        split_synbols(synbols, name)


ROWS = [
    {"char": "é", "font": "Asap", "scale": 0.5, "rotation": -0.1, "translation": [0.1, 0.2]},
    {"char": "b", "font": "Lora", "scale": 0.6, "rotation": 0, "translation": [-0.3, 0.4]},
    {"char": "b", "font": "Asap Condensed", "scale": 1, "rotation": 0.2, "translation": [0, 0]},
]
PIXELS = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)


def write_official(folder, x=PIXELS, rows=ROWS):
    path = folder / "default n=3.h5py"
    texts = [row if isinstance(row, str) else json.dumps(row) for row in rows]
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("x", data=x, compression="gzip")
        file.create_dataset("y", data=texts, dtype=h5py.string_dtype("ascii"), compression="gzip")
        file["mask"] = x[..., :1]
        file["split/random"] = np.eye(3, dtype=bool)
    return path


def test_reads_the_official_layout(folder, monkeypatch):
    monkeypatch.setattr("ood_jax.data.tasks.synbols.official.ROWS_PER_READ", 2)
    synbols = read_synbols(write_official(folder))
    np.testing.assert_array_equal(synbols.images, PIXELS, strict=True)
    assert [synbols.class_names[label] for label in synbols.labels] == ["é", "b", "b"]
    assert synbols.family.tolist() == [0, 1, 0]
    for key in "scale", "rotation", "translation":
        assert getattr(synbols, key).tolist() == [row[key] for row in ROWS]
    grey = read_synbols(write_official(folder, PIXELS[..., :1]), "less_variation")
    np.testing.assert_array_equal(grey.images, PIXELS[..., [0, 0, 0]])
    assert [grey.class_names[label] for label in grey.labels] == [row["font"] for row in ROWS]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"x": PIXELS / 255}, "x must be uint8"),
        ({"rows": ROWS[:2]}, "one JSON text for each of 3 images"),
        ({"rows": [*ROWS[:2], ""]}, "Row 2 of y is empty"),
        ({"rows": [*ROWS[:2], "{'char': 'a'}"]}, "Row 2 of y is not a JSON object"),
        ({"rows": [{"char": "a"}] * 3}, "has no font, scale"),
        ({"rows": [ROWS[0] | {"font": None}] * 3}, "as text"),
        ({"rows": [ROWS[0] | {"scale": float("nan")}] * 3}, "finite numbers"),
        ({"rows": [ROWS[0] | {"translation": 0}] * 3}, "two translations"),
    ],
)
def test_wrong_contents_are_named(folder, contents, message):
    with pytest.raises(InputError, match=f"n=3.h5py: .*{message}"):
        read_synbols(write_official(folder, **contents))


def test_wrong_files_are_named(folder):
    path = write_official(folder)
    whole = path.read_bytes()
    for contents, message in [(whole[:-500], "not copied in full"), (b"PK", "not an HDF5 file")]:
        path.write_bytes(contents)
        with pytest.raises(InputError, match=message):
            read_synbols(path)
    with h5py.File(path, "w") as file:
        file["weights"] = [1.0]
    for wrong, message in [(path, "holds: weights"), (folder / "x", "No such"), (folder, "direc")]:
        with pytest.raises(InputError, match=message):
            read_synbols(wrong)
