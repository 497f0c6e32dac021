"""Files as NumPy, Pillow and Windows really save them, each under a path with spaces, accents and capitals."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from cases import written
from language_models import greedy, save
from PIL import Image, ImageOps

VALUES = np.arange(24).reshape(2, 3, 4) - 7
RAW = ["--rescale", 1, "--mean", 0, "--std", 1]


@pytest.fixture
def place(tmp_path):
    (tmp_path / "Mes données (é)").mkdir()
    return tmp_path / "Mes données (é)"


def seen(file, declared, *flags, status=0):
    """What a model that declares such an input gets from the file, and the notes."""
    model, out = file.with_name("MODÈLE 1.ONNX"), file.with_name("SORTIE é.NPY")
    onnx.save(written(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}").model, model, format="protobuf")
    command = [os.environ["WEFT"], "run", file.parent, "--device", "cpu", "--input", file, "--output", out, *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return np.load(out) if status == 0 else None, done.stderr


@pytest.mark.parametrize("writer", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "stored, declared", [("<f4", "float"), (">f4", "float"), (">f8", "float"), ("<i4", "int64"), (">i4", "int64")]
)
def test_arrays_in_any_layout_and_usual_width(place, writer, order, stored, declared):
    file = place / ("ENTRÉE.NPY" if writer is np.save else "ENTRÉE.NPZ")
    with file.open("wb") as opened:
        writer(opened, np.asarray(VALUES, stored, order))
    found, notes = seen(file, f"{declared}[2, 3, 4]")
    assert found.dtype.name.startswith(declared) and found.tolist() == VALUES.tolist()
    assert ("converted" in notes) == (stored[1:] != "f4")


def test_an_integer_is_never_changed(place):
    np.save(place / "x.npy", np.array([1, 1 << 31]))
    assert "cannot hold the 2147483648" in seen(place / "x.npy", "int32[2]", status=2)[1]
    np.save(place / "x.npy", np.array([1.5, 2]))
    assert "has dtype f64" in seen(place / "x.npy", "int64[2]", status=2)[1]


def picture(height=16, width=24):
    rows, columns = np.mgrid[:height, :width]
    return Image.fromarray(np.uint8(np.stack([rows * 9, columns * 7, 250 - rows * 3 - columns * 5], -1)))


def assert_seen_as(file, expected, atol):
    height, width = expected.shape[:2]
    found, _ = seen(file, f"float[1, {height}, {width}, 3]", "--resize", f"{height}x{width}", *RAW)
    np.testing.assert_allclose(found[0], expected, atol=atol)


@pytest.mark.parametrize(
    "name, mode", [("A.PNG", mode) for mode in ["1", "L", "LA", "P", "RGBA"]] + [("A.JPG", "L"), ("A.JPEG", "CMYK")]
)
def test_images_of_each_mode(place, name, mode):
    picture().convert(mode).save(place / name, quality=95)
    # Decoders of JPEG round differently.
    assert_seen_as(place / name, np.array(Image.open(place / name).convert("RGB")), 1e-3 if "PNG" in name else 3)


def test_sixteen_bits_are_kept(place):
    levels = np.uint16(np.arange(24).reshape(4, 6) * 2801)
    Image.fromarray(levels).save(place / "A.PNG")
    assert_seen_as(place / "A.PNG", np.stack([levels / 257] * 3, -1), 1e-3)


@pytest.mark.parametrize("name", ["A.JPG", "A.PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotates_a_photo_upright(place, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture().save(place / name, exif=exif, quality=95, subsampling=0, progressive=True)
    assert_seen_as(place / name, np.array(ImageOps.exif_transpose(Image.open(place / name))), 3)


def test_json_with_a_mark_and_windows_line_ends(weft, place):
    expected = greedy("joined", [1, 9, 2], 8)
    template = "{% for turn in messages %}\n<user>{{ turn.content }}{% endfor %}\n<bot>"
    (save(place, "joined") / "chat_template.jinja").write_text(template)
    (place / "generation_config.json").write_text(json.dumps({"eos_token_id": expected[5]}, indent=1))
    for file in ["chat_template.jinja", "generation_config.json", "tokenizer.json"]:
        (place / file).write_text((place / file).read_text(), "utf-8-sig", newline="\r\n")
    report = weft("generate", place, "--prompt", "w6", "--device", "cpu")
    assert report["tokens"] == expected[: expected.index(expected[5])]
