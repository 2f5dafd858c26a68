"""A bad request gets a 4xx that names the cause, and leaves nothing behind."""

import random
import unittest

from harness import Client, ServerTest, on_every_device, request_bytes
from pictures import SMALL, claiming_size, encode, noise, with_orientation


@on_every_device
class Refusals(ServerTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.start_shared(max_pixels=1000000, max_memory="2M", max_body=100000, max_headers=1000,
                         deadline_ms=600000)

    def tearDown(self):
        self.assertEqual(self.server.post(SMALL).status, 200)
        self.server.wait_until_empty()

    def test_bodies_that_are_no_whole_jpeg(self):
        progressive = encode(noise(96, 64), progressive=True)
        for body, status, cause in [(b"", 400, "the body is empty"),
                                    (b"\xff", 415, "not a JPEG"),
                                    (encode(noise(8, 8), "PNG"), 415, "not a JPEG"),
                                    (b"\xff\xd8\xff\xd9", 400, "no picture"),
                                    (SMALL[:100], 400, "cannot be decoded"),
                                    (SMALL[:-500], 400, "Premature end"),
                                    (progressive[:-500], 400, "Premature end"),
                                    (claiming_size(SMALL, 96, 640), 400, "premature end"),
                                    (claiming_size(SMALL, 0, 64), 400, "Empty JPEG")]:
            with self.subTest(cause):
                self.assert_refused(self.server.post(body), status, cause)

    def test_too_many_scans(self):
        jpeg = encode(noise(16, 16, "L"), progressive=True)
        last_scan = jpeg[jpeg.rindex(b"\xff\xda"):-2]
        reply = self.server.post(jpeg[:-2] + last_scan * 600 + jpeg[-2:])
        self.assert_refused(reply, 400, "more than 500 scans")

    def test_damaged_files_get_a_thumbnail_or_a_4xx(self):
        chance, statuses = random.Random(1), set()
        with Client(self.server.port) as client:
            for _ in range(100):
                jpeg = bytearray(with_orientation(SMALL, 6))
                for _ in range(2):
                    jpeg[chance.randrange(700)] = chance.randrange(256)
                statuses.add(client.post(bytes(jpeg)).reply().status)
        self.assertEqual(statuses - {413, 415}, {200, 400})

    def test_the_pixel_limit_is_exact(self):
        self.assertEqual(self.server.post(encode(noise(1, 1, "L").resize((1000, 1000)))).status,
                         200)
        for width, height in [(1000, 1001), (65500, 65500)]:
            self.assert_refused(self.server.post(claiming_size(SMALL, width, height)), 413,
                                f"{width} x {height} pixels; the limit is 1000000")

    def test_a_picture_that_could_never_fit(self):
        self.assert_refused(self.server.post(claiming_size(SMALL, 1000, 1000)), 413,
                            "bytes of memory; the limit is 2097152")

    def test_the_body_limit_is_exact(self):
        self.assertEqual(self.server.post(SMALL.ljust(100000)).status, 200)
        for size in (100001, 8000000):
            self.assert_refused(self.server.post(SMALL.ljust(size)), 413,
                                "too many bytes; the limit is 100000")

    def test_an_endless_body_is_refused_before_its_end(self):
        start = b"POST /thumbnail HTTP/1.1\r\n"
        chunked = b"Transfer-Encoding: chunked\r\n\r\n"
        for rest in (b"Content-Length: 9999999999\r\n\r\n" + bytes(200000),
                     chunked + (b"1000\r\n" + bytes(4096) + b"\r\n") * 50):
            with Client(self.server.port) as client:
                self.assert_refused(client.send(start + rest).reply(), 413, "too many bytes")
                self.assertEqual(client.input.read(), b"")

    def test_the_header_limit(self):
        def with_headers_of(size):
            padding = size - len(request_bytes("POST", "/thumbnail", SMALL, "X: \r\n")) + len(SMALL)
            return request_bytes("POST", "/thumbnail", SMALL, f"X: {'y' * padding}\r\n")

        for size in (1001, 50000):
            with Client(self.server.port) as client:
                for _ in range(2):
                    self.assertEqual(client.send(with_headers_of(1000)).reply().status, 200)
                self.assert_refused(client.send(with_headers_of(size)).reply(), 431,
                                    "the headers have too many bytes; the limit is 1000")

    def test_headers_are_counted_however_they_are_laid_out_and_sent(self):
        rng = random.Random(1)
        for _ in range(40):
            end, size = rng.choice([b"\r\n", b"\n"]), rng.randrange(995, 1007)
            lines = [b"GET /healthz HTTP/1.1"]
            lines += [b"X: " + b"y" * rng.randrange(1, 80) for _ in range(rng.randrange(10))]
            head = (end.join(lines) + end + b"Y: ").ljust(size - 2 * len(end), b"z") + 2 * end
            cuts = [0, *sorted(rng.sample(range(1, size), 3)), size]
            with Client(self.server.port) as client:
                for start, stop in zip(cuts, cuts[1:]):
                    client.send(head[start:stop])
                self.assertEqual(client.reply().status, 200 if size <= 1000 else 431, head)

    def test_bad_queries(self):
        for value in ("0", "4097", "-1", "", "1.5", "12px", "+7", "9" * 30, "%0d%0aX:%20y"):
            self.assert_refused(self.server.post(SMALL, f"width={value}"), 400,
                                "width must be a whole number from 1 to 4096")
        for query, cause in [("height=4097", "height must"), ("quality=101", "1 to 100"),
                             ("deadline_ms=600001", "1 to 600000"), ("width", "name=value"),
                             ("widht=5", "unknown parameter")]:
            self.assert_refused(self.server.post(SMALL, query), 400, cause)

    def test_wrong_paths_and_methods(self):
        self.assert_refused(self.server.get("/thumbnails"), 404, "no such path")
        with Client(self.server.port) as client:
            for method, path, allow in [("GET", "/thumbnail", "POST"),
                                        ("PATCH", "/healthz", "GET, HEAD")]:
                reply = client.send(request_bytes(method, path)).reply()
                self.assert_refused(reply, 405, f"takes {allow}")
                self.assertEqual(reply.headers["Allow"], allow)

    def test_a_reply_to_head_has_no_body(self):
        with Client(self.server.port) as client:
            self.assertEqual(client.send(request_bytes("HEAD", "/healthz")).head_of_reply()[0], 200)
            self.assertEqual(client.get("/healthz").reply().body, b"ok\n")


if __name__ == "__main__":
    unittest.main()
