"""Height maps and textures as people save them, damaged, and past their limits."""

import io
import struct
import warnings
import zlib

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from input_helpers import LFS_POINTER, damaged, refused_or, seeded
from PIL import Image

import mjxroll as mr
from mjxroll.scene.loading import shape_files
from mjxroll.scene.terrain import own_heights

RAMP = np.add.outer(30 * np.arange(6), 15 * np.arange(8)).astype(np.uint8)  # 0 to 255
LOSSLESS = {
    "png": ["L", "LA", "P", "RGB", "RGBA", "I;16"],
    "tiff": ["L", "P", "RGB", "CMYK", "I;16", "F"],
    "bmp": ["L", "P", "RGB"],
    "tga": ["L", "RGBA"],
    "webp": ["RGB"],
}
FORMS = [(suffix, mode) for suffix, modes in LOSSLESS.items() for mode in modes]


class Unstretched:
    stretched = staticmethod(lambda samples: samples)


def heights(source):
    return own_heights.from_samples(source)(Unstretched)


def texture(path):
    shape_files.add_texture(spec := mujoco.MjSpec(), "a", path, as_cube=False)
    (found,) = spec.textures
    return np.frombuffer(found.data, np.uint8).reshape(found.height, found.width, 3)


def saved(pixels, suffix="png", mode=None, **options):
    wide = {"I;16": lambda: pixels * np.uint16(257), "F": lambda: pixels / np.float32(255)}
    image = Image.fromarray(wide[mode]() if mode in wide else pixels)
    (image.convert(mode) if mode else image).save(out := io.BytesIO(), suffix, **options)
    return out.getvalue()


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


def png(width, height, bits=8, rows=()):
    """In RGB. Pillow cannot write 16 bits, or a size that its pixels do not have."""
    header = b"IHDR" + struct.pack(">IIB4s", width, height, bits, b"\2")
    pixels = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(f">I{len(x)}sI", len(x) - 4, x, zlib.crc32(x))
        for x in (header, pixels, b"IEND")
    )


@seeded
@given(form=st.sampled_from(FORMS), random=st.randoms(use_true_random=True))
def test_any_form_of_an_image_is_the_same_heights_and_texture(tmp_path, form, random):
    pixels = np.uint8(random.sample(list(RAMP.flat), RAMP.size)).reshape(RAMP.shape)
    (path := tmp_path / f"my hîll 丘.{form[0].upper()}").write_bytes(
        saved(pixels, *form, lossless=True)
    )
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(heights(path), pixels[::-1] / 255, atol=1e-6)
    np.testing.assert_array_equal(texture(path), np.dstack([pixels] * 3))


@pytest.mark.parametrize("suffix", ["jpeg", "png", "tiff"])
def test_an_image_is_the_way_up_that_its_exif_says(tmp_path, suffix):
    (exif := Image.Exif())[274] = 6
    (path := tmp_path / f"a.{suffix}").write_bytes(saved(np.rot90(RAMP), suffix, exif=exif))
    np.testing.assert_allclose(heights(path), RAMP[::-1] / 255, atol=0.03)
    np.testing.assert_allclose(texture(path)[..., 0], RAMP.astype(int), atol=6)


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f8", "<i2", "u1"])
def test_any_type_of_array_is_the_same_heights(tmp_path, dtype):
    (path := tmp_path / "my hîll.NPY").write_bytes(npy(np.asfortranarray(RAMP, dtype)))
    np.testing.assert_array_equal(heights(path), RAMP)


SOUND = {"npy": npy(RAMP)} | {x: saved(RAMP, x, "RGB") for x in ("png", "jpeg", "tiff", "bmp")}


@pytest.mark.parametrize("suffix", SOUND)
@seeded
@given(data=st.data())
def test_a_damaged_file_is_refused_or_gives_heights(tmp_path, suffix, data):
    (path := tmp_path / f"a.{suffix}").write_bytes(data.draw(damaged(SOUND[suffix])))
    assert (found := refused_or(heights, path)) is None or np.isfinite(found).all()


WARNED = {
    "colours": saved(np.dstack([RAMP, 0 * RAMP, 255 - RAMP])),
    "transparency": saved(np.dstack([RAMP, RAMP])),
    "16 bits for each colour": png(8, 6, 16, np.dstack([RAMP] * 3).astype(">u2")),
}


@pytest.mark.parametrize("what", WARNED)
def test_an_image_that_holds_more_than_its_brightness_gets_a_warning(tmp_path, what):
    (tmp_path / "a.png").write_bytes(WARNED[what])
    with pytest.warns(UserWarning, match=f"a.png has {what}, but"):
        heights(tmp_path / "a.png")


def with_gap(mark, **options):
    return saved(np.where(RAMP == 30, np.float32(mark), RAMP), "tiff", **options)


REFUSED = {
    "stated gap.tif": (with_gap(-9999, tiffinfo={42113: "-9999"}), "no data"),
    "gap.tif": (with_gap(np.finfo(np.float32).min), "no data"),
    "nan.tif": (with_gap(np.nan), "NaN"),
    "pointer.png": (LFS_POINTER, "Git LFS pointer"),
    "pointer.npy": (LFS_POINTER, "Git LFS pointer"),
    "objects.npy": (npy([{}]), "one array of numbers"),
    "large.png": (png(8400, 8400), "limit of 70,000,000 pixels"),
    "huge.png": (png(50_000, 50_000), "limit of 70,000,000 pixels"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_be_misread_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(REFUSED[name][0])
    with pytest.raises(mr.InputError, match=f"{name}.*{REFUSED[name][1]}"):
        heights(tmp_path / name)


def test_masked_heights_and_too_many_are_refused():
    with pytest.raises(mr.InputError, match="masked"):
        heights(np.ma.masked_equal(RAMP, 30))
    with pytest.raises(mr.InputError, match="limit is 70,000,000"):
        heights(np.broadcast_to(0.0, (10**6, 10**6)))
