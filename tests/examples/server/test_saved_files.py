"""A file as cameras, editors and forms really save it gives the thumbnail of a clean one, and one
that is cut off is refused wherever the cut is. This is all the host's work, so one device does."""

import base64
import gzip
import io
import itertools
import shutil
import struct
import subprocess
import unittest

from PIL import Image, ImageCms

import pictures
from harness import PATIENCE, Client, ServerTest
from pictures import SMALL, blobs, encode, noise, with_orientation, with_segment

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
QUERY = "width=48&quality=100"


def exif(value, kind, order):
    types = {"B": 1, "H": 3, "I": 4, "b": 6, "h": 8, "i": 9}
    entry = struct.pack(f"{order}HHI{kind}", 0x112, types[kind], 1, value).ljust(12, b"\0")
    return (b"Exif\0\0" + {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, 8, 1) +
            entry + bytes(4))


def profile_for(space, size=len(SRGB)):
    return struct.pack(">I", size) + (SRGB[4:16] + space + SRGB[20:]).ljust(size - 4, b"\x07")


def press_profile():
    """A CMYK profile of one table, in which the inks have unusual colours."""
    ramps = bytes(range(256))
    corners = b"".join(bytes([240 - 30 * (c + m + y) - 120 * k, 128 + 30 * (c - y), 128 + 35 * m])
                       for c, m, y, k in itertools.product((0, 1), repeat=4))
    table = (b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) +
             struct.pack(">9i", 65536, 0, 0, 0, 65536, 0, 0, 0, 65536) + 4 * ramps + corners +
             3 * ramps)
    return (struct.pack(">II", 144 + len(table), 0) + b"\2\x10\0\0prtrCMYKLab " + SRGB[24:128] +
            struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table)


def form(*parts, boundary=b"----x9"):
    return b"".join(b"--%s\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\n%s\r\n" %
                    (boundary, part) for part in parts) + b"--%s--\r\n" % boundary


def scans(jpeg):
    return [at for at in range(len(jpeg)) if jpeg[at:at + 2] == b"\xff\xda"]


class SavedFiles(ServerTest):
    @classmethod
    def setUpClass(cls):
        cls.start_shared()

    def thumbnail(self, body):
        reply = self.server.post(body, QUERY)
        self.assertEqual(reply.status, 200, reply.body[:200])
        return reply.body

    def profile_of(self, body):
        return Image.open(io.BytesIO(self.thumbnail(body))).info.get("icc_profile")

    def test_an_orientation_of_any_integer_type_and_byte_order(self):
        for value, kind, order in itertools.product((3, 6, 8), "BHIbhi", "<>"):
            with self.subTest(value=value, kind=kind, order=order):
                jpeg = with_segment(SMALL, 0xE1, exif(value, kind, order))
                self.assertEqual(self.thumbnail(jpeg),
                                 self.thumbnail(with_orientation(SMALL, value)))

    def test_an_orientation_wherever_it_stands(self):
        turned = with_orientation(SMALL, 6)
        segment = turned[2:len(turned) - len(SMALL) + 2]
        scan = scans(SMALL)[0]
        files = [SMALL[:at] + stray + segment + SMALL[at:] for at in (20, scan)
                 for stray in (b"", b"\0\0", b"\xff\xff", b"stray\xff\0")]
        files += [with_segment(turned, 0xE1, b"Exif\0\0II*\0\x08\0\0\0" + bytes(6)),
                  with_segment(turned, 0xE1, b""), turned[:2] + b"\xff\xe1\0\0" + turned[2:],
                  with_segment(turned, 0xE2, b"MPF\0" + with_orientation(SMALL, 3)[:200]),
                  turned + with_orientation(SMALL, 3),
                  turned[:2] + b"\xff\xe1\0\2" * 500000 + turned[2:]]
        for number, file in enumerate(files):
            with self.subTest(number):
                self.assertEqual(self.thumbnail(file), self.thumbnail(turned))

    def test_a_profile_is_kept_and_the_samples_are_not_touched(self):
        for mode, profile in [("RGB", SRGB), ("RGB", profile_for(b"RGB ", 200000)),
                              ("L", profile_for(b"GRAY"))]:
            jpeg = encode(noise(96, 64, mode), icc_profile=profile)
            self.assertEqual(self.profile_of(jpeg), profile)
            pictures.check(self.thumbnail(jpeg), jpeg, (48, 32))

    def test_a_profile_is_joined_by_the_numbers_of_its_pieces(self):
        jpeg = with_segment(SMALL, 0xE2, b"ICC_PROFILE\0\1\2" + SRGB[:300])
        jpeg = with_segment(jpeg, 0xE2, b"ICC_PROFILE\0\2\2" + SRGB[300:] + b"padding")
        self.assertEqual(self.profile_of(jpeg), SRGB)

    def test_a_profile_that_no_viewer_would_use_is_dropped(self):
        for profile in (SRGB[:-1], b"text" * 99, profile_for(b"GRAY"), press_profile()):
            self.assertEqual(self.thumbnail(encode(noise(96, 64), icc_profile=profile)),
                             self.thumbnail(SMALL))
        first_of_two = with_segment(b"", 0xE2, b"ICC_PROFILE\0\1\2" + SRGB)
        for segments in first_of_two, b"\xff\xe2\0\x11ICC_PROFILE\0\1\1x" * 500000:
            self.assertEqual(self.thumbnail(SMALL[:2] + segments + SMALL[2:]),
                             self.thumbnail(SMALL))

    def test_cmyk_and_ycck_become_srgb_through_their_profile_if_any(self):
        plain = encode(noise(96, 64, "CMYK"))
        transform = plain.index(b"Adobe") + 11
        for jpeg in (plain, plain[:transform] + b"\2" + plain[transform + 1:]):
            inks = Image.open(io.BytesIO(jpeg))
            printed = ImageCms.profileToProfile(inks, io.BytesIO(press_profile()), io.BytesIO(SRGB),
                                                outputMode="RGB")
            for profile, seen in [(b"", inks.convert("RGB")), (press_profile(), printed),
                                  (profile_for(b"CMYK"), inks.convert("RGB"))]:
                file = with_segment(jpeg, 0xE2, b"ICC_PROFILE\0\1\1" + profile)
                pictures.check(self.thumbnail(file), file, (48, 32), source=seen)
                self.assertIsNone(self.profile_of(file))

    def test_a_whole_picture_needs_no_proper_end(self):
        for jpeg in (SMALL, encode(noise(96, 64), progressive=True), encode(noise(96, 64, "L"))):
            for end in (b"", b"\xff"):
                self.assertEqual(self.thumbnail(jpeg[:-2] + end), self.thumbnail(jpeg))
        self.assertEqual(self.thumbnail(SMALL[:-2] + SMALL), self.thumbnail(SMALL))

    def test_zeros_in_place_of_the_end_marker(self):
        for seed in range(24):
            jpeg = encode(noise(40, 24, "RGB" if seed % 3 else "L", seed), progressive=seed % 2,
                          optimize=seed % 4 > 1)
            for zeros in 1, 2, 9, 5000:
                self.assertEqual(self.thumbnail(jpeg[:-2] + bytes(zeros)), self.thumbnail(jpeg))
            for cut in 60, 200:
                self.assert_refused(self.server.post(jpeg[:-cut] + bytes(5000)), 400, "decoded")
        flat = encode(Image.new("L", (256, 256), 128), optimize=True)
        self.assertEqual(flat[-100:-2], bytes(98))
        self.assertEqual(self.thumbnail(flat[:-2] + bytes(2)), self.thumbnail(flat))

    def test_every_cut_is_refused_whatever_harmless_flaw_comes_first(self):
        with Client(self.server.port) as client:
            for progressive in (False, True):
                jpeg = encode(blobs(24, 16), progressive=progressive)
                jpeg = jpeg[:11] + b"\7" + jpeg[12:20] + b"\0\0" + jpeg[20:]  # JFIF 7, stray bytes
                self.assertEqual(client.post(jpeg).reply().status, 200)
                for size in range(2, len(jpeg) - 2):
                    self.assertEqual(client.post(jpeg[:size]).reply().status, 400, size)

    def test_a_cut_that_was_filled_up_or_closed_is_refused(self):
        half = SMALL[:len(SMALL) // 2]
        for rest in (bytes(len(half)), bytes(100000), b"\xff\xd9", SMALL):
            self.assert_refused(self.server.post(half + rest), 400, "cannot be decoded")
        jpeg = encode(noise(96, 64), progressive=True)
        first, second = (jpeg.rindex(b"\xff\xc4", 0, at) for at in scans(jpeg)[1:3])
        self.assert_refused(self.server.post(jpeg[:first] + jpeg[second:]), 400, "are missing")

    def test_a_form_with_one_jpeg_is_served(self):
        for body in (form(SMALL), form(b"a title", SMALL, b""), form(SMALL, boundary=b"b" * 70)):
            self.assertEqual(self.thumbnail(body), self.thumbnail(SMALL))

    @unittest.skipUnless(shutil.which("curl"), "curl is not installed")
    def test_curls_form(self):
        curl = subprocess.run(["curl", "-qsSf", "--noproxy", "*", "-F", "a=b", "-F", "file=@-",
                               f"127.0.0.1:{self.server.port}/thumbnail?{QUERY}"],
                              input=SMALL, stdout=subprocess.PIPE, check=True, timeout=PATIENCE)
        self.assertEqual(curl.stdout, self.thumbnail(SMALL))

    def test_other_bodies_are_named(self):
        for body, cause in [(form(SMALL, SMALL), "multipart form with several"),
                            (form(b"a title"), "multipart form with no JPEG"),
                            (form(SMALL)[:-20], "multipart form that is cut off"),
                            (base64.b64encode(SMALL), "base64"), (gzip.compress(SMALL), "gzip"),
                            (encode(noise(8, 8), "PNG"), "PNG"),
                            (encode(noise(8, 8), "GIF"), "GIF"), (b"\0\0\0\x18ftypheic", "HEIC")]:
            self.assert_refused(self.server.post(body), 415, cause)


if __name__ == "__main__":
    unittest.main()
