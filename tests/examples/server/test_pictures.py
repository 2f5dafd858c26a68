"""Thumbnails are right, by Pillow's reckoning, however the request arrives."""

import io
import shutil
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

import pictures
from harness import PATIENCE, Client, Server, ServerTest, on_every_device, request_bytes
from pictures import SMALL, encode, noise, with_orientation


@on_every_device
class Pictures(ServerTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.start_shared(standin="order=late,races=kernels")

    def check(self, jpeg, query, size, **how):
        reply = self.server.post(jpeg, f"quality=100&{query}")
        self.assertEqual((reply.status, reply.headers["Content-Type"]), (200, "image/jpeg"),
                         reply.body[:200])
        pictures.check(reply.body, jpeg, size, **how)

    def test_each_kind_of_jpeg(self):
        colour, grey = noise(150, 100), noise(150, 100, "L")
        kinds = {"4:4:4": encode(colour, subsampling=0), "4:2:2": encode(colour, subsampling=1),
                 "4:2:0": encode(colour, subsampling=2),
                 "progressive": encode(colour, progressive=True), "grey": encode(grey),
                 "progressive grey": encode(grey, progressive=True),
                 "data after the end": encode(colour) + b"a phone's video",
                 "padding before the end": encode(colour)[:-2] + bytes(40) + b"\xff\xd9"}
        for kind, jpeg in kinds.items():
            with self.subTest(kind):
                self.check(jpeg, "width=66", (66, 44))

    def test_a_whole_ratio_matches_pillows_plain_box(self):
        jpeg = encode(noise(320, 240))
        boxed = Image.open(io.BytesIO(jpeg)).resize((80, 60), Image.Resampling.BOX)
        self.check(jpeg, "width=80", (80, 60), source=boxed)

    def test_sizes(self):
        for source, query, size in [((300, 30), "", (256, 26)),
                                    ((101, 67), "width=100", (100, 66)),
                                    ((101, 67), "width=1", (1, 1)),
                                    ((101, 67), "width=4096", (101, 67)),
                                    ((101, 67), "width=50&height=20", (30, 20)),
                                    ((101, 67), "width=50&height=40", (50, 33)),
                                    ((1, 1), "", (1, 1)),
                                    ((999, 1), "width=10", (10, 1)),
                                    ((1, 999), "height=10", (1, 10))]:
            with self.subTest(source=source, query=query):
                self.check(encode(noise(*source)), query, size)

    def test_a_large_picture_is_decoded_at_the_least_size_that_will_do(self):
        picture = Image.new("L", (1281, 833), 40)  # at 1/8 the last line stands for one pixel
        picture.paste(220, (640, 416, 1281, 833))
        jpeg = encode(picture, quality=100)
        for size, uploaded in [((61, 40), 161 * 105), ((122, 79), 321 * 209),
                               ((426, 277), 641 * 417), ((428, 278), 1281 * 833)]:
            with self.subTest(size):
                before = self.server.metric("evgpu_moved_bytes_total", "upload")
                self.check(jpeg, f"width={size[0]}", size)
                self.assertEqual(self.server.metric("evgpu_moved_bytes_total", "upload") - before,
                                 uploaded)
        self.check(with_orientation(jpeg, 7), "height=61", (40, 61))

    def test_the_bytes_are_the_cpu_devices(self):
        if self.device == "cpu":
            self.skipTest("it is the one that the others are compared with")
        cpu = Server("cpu")
        self.addCleanup(cpu.close)
        large = noise(300, 200).resize((1301, 901))
        for picture, width in [(noise(301, 77), 130), (noise(97, 211, "L"), 96), (large, 199)]:
            for orientation in (1, 7):
                jpeg, query = with_orientation(encode(picture), orientation), f"width={width}"
                self.assertEqual(self.server.post(jpeg, query + "&quality=100").body,
                                 cpu.post(jpeg, query + "&quality=100").body)

    def test_the_longest_white_sides_do_not_overflow(self):
        for source, query, size in [((65500, 1), "width=4096", (4096, 1)),
                                    ((1, 65500), "", (1, 4096)), ((1, 65500), "height=1", (1, 1))]:
            self.check(encode(Image.new("RGB", source, "white")), query, size,
                       source=Image.new("RGB", size, "white"))

    def test_all_eight_orientations_come_out_upright(self):
        for mode, byte_order in [("RGB", "<"), ("L", ">")]:
            for orientation in range(1, 9):
                with self.subTest(orientation=orientation, mode=mode):
                    jpeg = with_orientation(encode(noise(90, 60, mode)), orientation, byte_order)
                    self.check(jpeg, "width=42", (42, 63) if orientation > 4 else (42, 28))

    def test_the_orientation_is_found_behind_other_segments(self):
        jpeg = with_orientation(SMALL, 6)
        jpeg = pictures.with_segment(jpeg, 0xE1, b"http://ns.adobe.com/xap/1.0/\0<x/>")
        self.check(pictures.with_segment(jpeg, 0xFE, b"a comment"), "width=32", (32, 48))

    def test_bad_exif_means_upright(self):
        broken = pictures.with_segment(SMALL, 0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f")
        for jpeg in (with_orientation(SMALL, 0), with_orientation(SMALL, 9), broken):
            self.check(jpeg, "width=48", (48, 32), source=Image.open(io.BytesIO(SMALL)))

    def test_quality_sets_the_size_and_defaults_to_85(self):
        low, usual, high = (self.server.post(SMALL, f"quality={q}").body for q in (10, 85, 100))
        self.assertTrue(len(low) < len(usual) < len(high))
        self.assertEqual(self.server.post(SMALL).body, usual)

    def test_concurrent_clients_each_get_their_own(self):
        def client(seed):
            with Client(self.server.port) as connection:
                for width in range(3, 30, 6):
                    jpeg = encode(noise(90, 60, seed=seed * 100 + width))
                    reply = connection.post(jpeg, f"quality=100&width={width}").reply()
                    pictures.check(reply.body, jpeg, (width, width * 2 // 3))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(client, range(8)))
        self.server.wait_until_empty()

    def test_pipelined_requests_are_answered_in_order(self):
        jpeg = encode(noise(300, 200), quality=95)  # together, more than the server reads ahead
        requests = [request_bytes("POST", f"/thumbnail?quality=100&width={width}", jpeg)
                    for width in (6, 12, 18)]
        with Client(self.server.port) as client:
            client.send(b"".join(requests))
            for width in (6, 12, 18):
                pictures.check(client.reply().body, jpeg, (width, width * 2 // 3))

    @unittest.skipUnless(shutil.which("curl"), "curl is not installed")
    def test_curl_plain_chunked_and_expecting_100(self):
        for header in ("X: y", "Transfer-Encoding: chunked", "Expect: 100-continue"):
            curl = subprocess.run(
                ["curl", "-qsSf", "--noproxy", "*", "--data-binary", "@-", "-H", header,
                 f"127.0.0.1:{self.server.port}/thumbnail?width=48&quality=100"],
                input=SMALL, stdout=subprocess.PIPE, check=True, timeout=PATIENCE)
            pictures.check(curl.stdout, SMALL, (48, 32))


if __name__ == "__main__":
    unittest.main()
