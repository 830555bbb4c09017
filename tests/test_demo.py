"""The demo shows pictures as a viewer would, however they were saved, or says why it cannot."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

DEMO = runpy.run_path(str(Path(__file__).parents[1] / "examples/demo.py"))
RAMP = np.linspace(0, 255, 35 * 50).round().astype(np.uint8).reshape(35, 50)


def turned():
    picture = Image.fromarray(np.rot90(RAMP).copy())
    picture.getexif()[0x0112] = 6  # "turn clockwise to view"
    return picture


def black_ink():
    return Image.fromarray(np.dstack([0 * RAMP, 255 - RAMP]))


SAVED = {
    "palette.gif": lambda: Image.fromarray(RAMP).convert("P"),
    "colour.bmp": lambda: Image.fromarray(RAMP).convert("RGB"),
    "cmyk.tif": lambda: Image.fromarray(RAMP).convert("CMYK"),
    "deep.png": lambda: Image.fromarray(RAMP.astype(np.uint16) * 257),
    "twelve bits.tif": lambda: Image.fromarray((RAMP * 16.0).astype(">u2")),
    "float.tif": lambda: Image.fromarray(RAMP.astype(np.float32) / 100 - 1),
    "transparent.png": black_ink,
    "größe.jpg": turned,
}


def demo(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["demo", *map(str, words)])
    DEMO["main"]()


@pytest.mark.parametrize("name", SAVED)
def test_every_form_reads_the_same(name, tmp_path):
    picture = SAVED[name]()
    picture.save(tmp_path / name, **({"exif": picture.getexif()} if "jpg" in name else {}))
    np.testing.assert_allclose(DEMO["read_brightness"](tmp_path / name), RAMP / 255, atol=0.02)


@pytest.mark.parametrize("shape", [(1, 1), (35, 3)])
def test_pictures_smaller_than_a_tile(shape, tmp_path, monkeypatch, capsys):
    pixels = RAMP[: shape[0], : shape[1]]
    Image.fromarray(pixels).save(tmp_path / "in.png")
    demo(monkeypatch, tmp_path / "in.png", "-o", tmp_path / "out.png")
    assert "match SciPy's" in capsys.readouterr().out
    with Image.open(tmp_path / "out.png") as written:
        np.testing.assert_array_equal(np.hsplit(np.asarray(written), 3)[0], pixels)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.png", "No such file"),
        ("empty.png", "no format"),
        ("cut.png", "truncated"),
        ("treadle-demo.png", "is the input too"),
    ],
)
def test_bad_files(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(RAMP).save("treadle-demo.png")
    whole = Path("treadle-demo.png").read_bytes()
    Path("cut.png").write_bytes(whole[: len(whole) // 2])
    Path("empty.png").touch()
    with pytest.raises(SystemExit, match=message):
        demo(monkeypatch, name)
    assert Path("treadle-demo.png").read_bytes() == whole
