"""Generated JPEGs, and what their thumbnails should be, by Pillow alone."""

import io
import random

from PIL import Image, ImageChops, ImageOps, ImageStat


def noise(width, height, mode="RGB", seed=1):
    """Every pixel matters here: a wrong weight or a shift by one shows in the thumbnail."""
    data = random.Random(seed).randbytes(width * height * len(mode))
    return Image.frombytes(mode, (width, height), data)


def blobs(width, height, seed=1):
    """Smooth, so that a large one makes a small file."""
    return noise(12, 9, seed=seed).resize((width, height), Image.Resampling.BILINEAR)


def encode(picture, form="JPEG", **how):
    output = io.BytesIO()
    picture.save(output, form, **how)
    return output.getvalue()


def with_segment(jpeg, marker, payload):
    return jpeg[:2] + bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2, "big") + payload + \
        jpeg[2:]


def with_orientation(jpeg, orientation, byte_order="<"):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[0x0112] = orientation
    return with_segment(jpeg, 0xE1, exif.tobytes())


def claiming_size(jpeg, width, height):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + height.to_bytes(2, "big") + width.to_bytes(2, "big") + jpeg[at + 4:]


def area_average(picture, size):
    """Pillow's box takes whole pixels only. It is exact once they are repeated so that each
    output pixel covers a whole number of them."""
    width, height = size
    nearest, box = Image.Resampling.NEAREST, Image.Resampling.BOX
    if picture.width != width:
        picture = picture.resize((picture.width * width, picture.height), nearest)
        picture = picture.resize((width, picture.height), box)
    if picture.height != height:
        picture = picture.resize((width, picture.height * height), nearest)
        picture = picture.resize((width, height), box)
    return picture


def check(thumbnail, jpeg, size, source=None):
    """For a thumbnail at quality 100, whose encoding moves a sample by a few levels at most."""
    got = Image.open(io.BytesIO(thumbnail))
    source = source or ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg)))
    assert (got.format, got.mode, got.size) == ("JPEG", source.mode, size), got
    difference = ImageStat.Stat(ImageChops.difference(got, area_average(source, size)))
    worst = max(high for _, high in difference.extrema)
    assert worst <= 5, f"a sample is off by {worst}"
    if size[0] * size[1] >= 100:
        assert max(difference.mean) < 1, f"off by {difference.mean} on average"


SMALL = encode(noise(96, 64))
