import numpy as np
import pytest
from PIL import Image

from camshaft.core.errors import FileError, InputError
from camshaft.vision.images import find_images, read_image, read_values


def palette_image():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    image.info["transparency"] = bytes([0, 128])
    return image


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.new("L", (4, 4), 77), (77, 77, 77)),
        ("bits.png", Image.new("1", (4, 4), 1), (255, 255, 255)),
        ("alpha.png", Image.new("RGBA", (4, 4), (10, 200, 30, 0)), (10, 200, 30)),
        ("grey_alpha.png", Image.new("LA", (4, 4), (77, 9)), (77, 77, 77)),
        ("palette.png", palette_image(), (10, 200, 30)),
        ("cmyk.jpg", Image.new("CMYK", (4, 4), (255, 0, 255, 0)), (0, 255, 0)),
        ("deep.png", Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), (100, 100, 100)),
        ("deep.tif", Image.fromarray(np.full((4, 4), 100 * 257, ">u2")), (100, 100, 100)),
    ],
)
def test_every_kind_of_pixel_becomes_rgb(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert read_image(tmp_path / name, "RGB").getpixel((1, 1)) == expected


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_truncated_image_is_named(tmp_path, suffix, share):
    path = tmp_path / f"cut{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=rf"cut\{suffix}: .*\nReplace it"):
        read_image(path, "RGB")


def test_float_samples_are_not_guessed_at(tmp_path):
    Image.new("F", (4, 4), 0.5).save(tmp_path / "depth.tif")
    with pytest.raises(InputError, match="range is unknown"):
        read_image(tmp_path / "depth.tif", "RGB")


def test_listing_follows_links_and_passes_over_what_is_hidden(tmp_path):
    for name in ["set/b/2.JPEG", "set/b/._2.JPEG", "set/b/notes.txt", "set/.cache/3.png", "elsewhere/1.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    root = tmp_path / "set"
    (root / "a").symlink_to(tmp_path / "elsewhere")
    (root / "b/loop").symlink_to(root)
    assert find_images(root) == [root / "a/1.png", root / "b/2.JPEG"]


def test_a_missing_or_empty_folder_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no images in"):
        find_images(tmp_path)
    with pytest.raises(FileError, match="absent: No such file"):
        find_images(tmp_path / "absent")


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_no_format_is_turned_by_its_exif(tmp_path, suffix, orientation):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 9), np.uint8))
    image.save(plain := tmp_path / f"plain{suffix}")
    (exif := Image.Exif())[0x0112] = orientation
    image.save(tagged := tmp_path / f"tagged{suffix}", exif=exif)
    np.testing.assert_array_equal(read_image(tagged, "L"), read_image(plain, "L"))


def test_masks_keep_their_numbers(tmp_path):
    palette_image().save(tmp_path / "ids.png")
    Image.fromarray(np.full((4, 4), 999, np.uint16)).save(tmp_path / "depth.png")
    assert [read_values(tmp_path / name)[0, 0] for name in ("ids.png", "depth.png")] == [1, 999]
