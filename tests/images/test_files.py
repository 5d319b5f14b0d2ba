import gzip
import pickle
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

import ptheta
from ptheta import Images
from ptheta.core.errors import ConditionError, DataError, FileError
from ptheta.data.images import statistics
from ptheta.data.images.attributes import parse_celeba

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(256, size=(7, 6, 5, 3), dtype=np.uint8)
GREY = COLOUR[..., 0]


def folder_of(tmp_path, arrays=COLOUR, names=None):
    names = names or [f"{i + 1:06}.png" for i in range(len(arrays))]
    for name, array in zip(names, arrays, strict=True):
        (tmp_path / "faces" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(array).save(tmp_path / "faces" / name)
    return tmp_path / "faces"


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@given(
    st.integers(1, 600), st.sampled_from([(1, 1), (3, 5), (9, 21, 3)]), st.sampled_from([2, 9, 256])
)
def test_statistics_equal_numpys(n, shape, n_levels):
    array = np.random.default_rng(n).integers(n_levels, size=(n, *shape), dtype=np.uint8)
    array = array.astype(bool) if n_levels == 2 else 255 - array
    chosen = np.arange(n) % 3 == 0
    for images, own in (
        (Images(array), array),
        (Images(array, chosen).where({"label": True}), array[chosen]),
    ):
        np.testing.assert_array_equal(images.mean(), np.mean(own, axis=0))
        np.testing.assert_array_equal(images.median(), np.median(own, axis=0))
        counts = images.histogram()
        np.testing.assert_array_equal(counts @ np.arange(counts.shape[-1]), own.sum(axis=0))
        np.testing.assert_array_equal(images.histogram(at=(0, 0)), counts[0, 0])


@pytest.mark.parametrize("n", [6, 12])
def test_files_in_bands_and_batches_give_the_same(n, tmp_path, monkeypatch):
    array = RNG.random((n, 6, 5)) < 0.5
    monkeypatch.setattr(statistics, "_BATCH_BYTES", 100)
    monkeypatch.setattr(statistics, "_MOST_BYTES", 90)
    images = Images.open(folder_of(tmp_path, array))
    assert images.dtype == bool
    np.testing.assert_array_equal(images.median(), np.median(array, axis=0))
    np.testing.assert_array_equal(images.mean(), array.mean(axis=0))
    np.testing.assert_array_equal(
        images.resample(3, random_state=0), Images(array).resample(3, random_state=0)
    )


def test_memory_does_not_grow_with_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_BATCH_BYTES", 2**16)
    images, peaks = Images.open(folder_of(tmp_path, np.zeros((1, 48, 48), np.uint8))), []
    images.median()
    for n in 1100, 3300:
        many = images[[0] * n]
        tracemalloc.start()
        many.median()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0] < 3300 * 48 * 48


def test_a_resampled_pixel_has_all_its_channels_from_one_image():
    drawn = Images(COLOUR).resample(400, random_state=0).array
    donors = (drawn[:, None] == COLOUR).all(axis=-1)
    assert donors.any(axis=1).all()
    np.testing.assert_allclose(donors.mean(axis=(0, 2, 3)), 1 / 7, atol=0.015)
    assert (donors.any(axis=(2, 3)).sum(axis=1) > 3).all()


def test_a_match_is_counted_and_an_empty_one_explained(caplog):
    frame = {
        "male": [1, 1, 1, 0, 0, 0, 0],
        "beard": [1, 1, 0, 0, 0, 0, 0],
        "age": [20, 30, 40] * 2 + [9],
    }
    images = Images(GREY, frame)
    images.where({"male": 1, "age": ptheta.between(25)}).median()
    assert "2 of 7 images match male=1, age=25.." in caplog.text
    with pytest.raises(
        ConditionError, match=r"matches: male=0 \(4 images\) and beard=1 \(2 images\) ex"
    ):
        images.where({"age": [20, 30], "male": 0, "beard": 1})
    with pytest.raises(ConditionError, match="'beard'"):
        images.where({"baerd": 1})


def test_every_kind_of_file_comes_out_right(tmp_path):
    upright = np.kron(COLOUR[0], np.ones((2, 2, 1), np.uint8))
    picture, turn = Image.fromarray(upright), Image.Exif()
    turn[0x0112] = 6
    picture.save(tmp_path / "1.bmp")
    picture.quantize().save(tmp_path / "2.png")
    for name in "3.png", "4.TIFF":
        picture.rotate(90, expand=True).save(tmp_path / name, exif=turn)
    picture.convert("CMYK").save(tmp_path / "5.tif")
    Image.fromarray(upright[..., 0]).save(tmp_path / "6.pgm")
    Image.fromarray(upright[..., 0].astype(np.uint16) * 257).save(tmp_path / "7.png")
    alpha = np.uint8(255) * (upright[..., :1] > 128)
    Image.fromarray(np.dstack([upright, alpha])).save(tmp_path / "8.png")
    wide = np.full((24, 60, 3), 200, np.uint8)
    wide[:, :12] = wide[:, -12:] = 0
    Image.fromarray(wide).save(tmp_path / "10.png")
    (tmp_path / ".hidden.png").write_bytes(b"")
    (tmp_path / "notes.txt").write_text("")
    grey = upright[..., :1].repeat(3, 2)
    expected = [
        *[upright] * 5,
        grey,
        grey,
        np.where(alpha, upright, 255),
        np.full_like(upright, 200),
    ]
    np.testing.assert_array_equal(Images.open(tmp_path), expected)
    assert Images.open(tmp_path, size=(4, 3), mode="grey").shape == (9, 4, 3)
    assert (
        Images.open(tmp_path / "3.png").shape
        == Images.open(tmp_path / "4.TIFF").shape
        == (1, 12, 10, 3)
    )


def test_arrays_of_other_types():
    for array in GREY / 255, GREY.astype(int), GREY * 1.0, GREY.astype(np.uint16) * 257, list(GREY):
        np.testing.assert_array_equal(Images(array), GREY)
    for wrong, cause in [
        (GREY / 127.5 - 1, "Rescale"),
        (GREY / 200, "Rescale"),
        (COLOUR.transpose(0, 3, 1, 2), "transpose"),
        (GREY[0], r"image\[None\]"),
        ([GREY[0], GREY[1, :3]], "differ in size"),
    ]:
        with pytest.raises(DataError, match=cause):
            Images(wrong)


def test_subfolders_are_labels_in_a_folder_and_in_a_zip(tmp_path):
    folder = folder_of(tmp_path, COLOUR[:3], ["all/cat/2.png", "all/cat/10.png", "all/dog/2.png"])
    with zipfile.ZipFile(tmp_path / "faces.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
        archive.writestr("__MACOSX/faces/._2.png", b"")
    for path in folder, tmp_path / "faces.zip":
        images = pickle.loads(pickle.dumps(Images.open(path)))
        np.testing.assert_array_equal(images, COLOUR[:3])
        assert images.attributes["label"].tolist() == ["cat", "cat", "dog"]


@pytest.mark.parametrize("form", ["txt", "csv"])
def test_celeba_attributes_find_their_files(form, tmp_path):
    signs = RNG.choice([-1, 1], (9, 40))
    names, order = [f"Trait_{j}" for j in range(40)], RNG.permutation(9)
    if form == "txt":
        rows = [f"{i + 1:06}.jpg " + " ".join(f"{sign:2}" for sign in signs[i]) for i in order]
        text = "\n".join(["9", " ".join(names) + " ", *rows, ""])
    else:
        rows = [f"{i + 1:06}.jpg," + ",".join(map(str, signs[i])) for i in order]
        text = "\r\n".join([",".join(["image_id", *names]), *rows, ""])
    (path := tmp_path / f"list_attr_celeba.{form}").write_bytes(text.encode())
    folder = folder_of(tmp_path, names=[f"{i + 1:06}.jpg" for i in range(7)])
    for images in Images.open(folder, path), Images.open(tmp_path):
        pd.testing.assert_frame_equal(images.attributes, pd.DataFrame(signs[:7] > 0, columns=names))


@given(st.lists(st.text(" -1a.2", max_size=9), min_size=2, max_size=5))
def test_any_attribute_file_is_read_or_refused(lines):
    try:
        assert parse_celeba(lines, "file").shape[1] == len(lines[1].split())
    except DataError as error:
        assert "Line" in str(error)


def test_attributes_are_never_matched_by_a_guess(tmp_path, caplog):
    folder = folder_of(tmp_path, COLOUR[:3])
    with pytest.raises(DataError, match="names the files"):
        Images.open(folder, {"hat": [True, False, True]})
    with pytest.raises(DataError, match="names the files"):
        Images.open(folder, [3, 1, 2])
    with pytest.raises(DataError, match=r"2 rows for 000001\.png"):
        Images.open(folder, {"name": ["000001.png", "000001.png", "000002.png"], "hat": [1, 0, 1]})
    with pytest.raises(DataError, match="names the files"):
        Images.open(folder, {"file": ["test/000001.png"], "hat": [True]})
    both = {"person_id": [3, 2, 1], "file": [f"00000{i}.jpg" for i in (1, 2, 3)]}
    assert Images.open(folder, both).attributes["person_id"].tolist() == [3, 2, 1]
    known = Images.open(folder, {"hat": [True, False], "id": ["C:\\faces\\000003.png", "000001"]})
    assert known.attributes["hat"].tolist() == [False, pd.NA, True] and "000002.png" in caplog.text
    with pytest.raises(DataError, match="7 images but 2 rows"):
        Images(GREY, [1, 2])


def test_attributes_and_pillow_images_keep_their_meaning(tmp_path):
    frame = {"g": [-1, 1], "file": ["a", None], "images": [True, None]}
    Images(GREY[:2], frame).save(tmp_path / "two.npz")
    found = Images.open(tmp_path / "two.npz").attributes
    assert found["g"].tolist() == [-1, 1] and found.isna().sum().tolist() == [0, 1, 1]
    np.testing.assert_array_equal(Images([Image.fromarray(COLOUR[0]).quantize()]), COLOUR[:1])


def test_array_files(tmp_path):
    labels = np.arange(7, dtype=np.uint8)
    (tmp_path / "t-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(GREY)))
    (tmp_path / "t-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(labels)))
    np.savez(tmp_path / "one.npz", faces=GREY, label=labels)
    for name in "t-images-idx3-ubyte.gz", "one.npz":
        images = Images.open(tmp_path / name)
        np.testing.assert_array_equal(images, GREY)
        np.testing.assert_array_equal(images.attributes["label"], labels)
    np.savez(tmp_path / "two.npz", x_train=GREY, y_train=labels, x_test=GREY, y_test=labels)
    with pytest.raises(DataError, match="array="):
        Images.open(tmp_path / "two.npz")
    assert list(Images.open(tmp_path / "two.npz", array="x_test").attributes) == ["y_test"]
    (tmp_path / "cut-idx3-ubyte").write_bytes(idx(GREY)[:-1])
    with pytest.raises(DataError, match="declares"):
        Images.open(tmp_path / "cut-idx3-ubyte")


@pytest.mark.parametrize("length", [0, 20, 90])
def test_a_broken_file_is_named_or_skipped(length, tmp_path, caplog):
    broken = folder_of(tmp_path) / "000003.png"
    broken.write_bytes(broken.read_bytes()[:length])
    with pytest.raises(DataError, match=r"000003\.png.*skip_broken"):
        Images.open(broken.parent).mean()
    np.testing.assert_array_equal(
        Images.open(broken.parent, skip_broken=True), np.delete(COLOUR, 2, 0)
    )
    assert "000003.png" in caplog.text


@pytest.mark.parametrize("side", [9000, 10_000, 60_000])
def test_too_many_pixels_are_refused_before_decoding(side, tmp_path, monkeypatch):
    path = folder_of(tmp_path) / "000001.png"
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("It was decoded."))
    for options in {}, {"size": 4, "mode": "grey"}:
        with pytest.raises(DataError, match=r"000001\.png has more than 80,000,000 pixels"):
            Images.open(path, **options).mean()


@pytest.mark.parametrize("array", [COLOUR, GREY, GREY > 99], ids=["colour", "grey", "binary"])
def test_saved_images_read_back(array, tmp_path):
    frame = pd.DataFrame({"hat": [True, False] * 3 + [True], "mood": ["=1+1", *"abcdef"]})
    for name in "out", "out.npz":
        Images(array, frame).save(tmp_path / name)
        np.testing.assert_array_equal(found := Images.open(tmp_path / name), array, strict=True)
        assert found.attributes.to_dict("list") == frame.to_dict("list")
    Images(array[:1]).save(tmp_path / "one.png")
    np.testing.assert_array_equal(Images.open(tmp_path / "one.png"), array[:1])
    with pytest.raises(FileError, match="there already"):
        Images(array).save(tmp_path / "out")
