"""One request gets one reply. Where its end is in doubt, that is a refusal and a close: behind a
proxy that pools its connections, a second reply would go to another client."""

import socket
import unittest

from harness import Client, ServerTest, request_bytes
from pictures import SMALL

HIDDEN = request_bytes("GET", "/healthz")
GET = b"GET /healthz HTTP/1.1\r\n"
LENGTH = b"Content-Length: %d\r\n" % len(HIDDEN)
CHUNKED = b"Transfer-Encoding: chunked\r\n"

DOUBTFUL = {
    "may have no body": [
        b"%s /healthz HTTP/1.1\r\n%s\r\n" % (method, framing)
        for method in (b"TRACE", b"PROPFIND", b"post") for framing in (LENGTH, CHUNKED)],
    "one Content-Length or one": [
        GET + first + second + b"\r\n0\r\n\r\n"
        for first in (b"content-length: 0\r\n", CHUNKED) for second in (LENGTH, CHUNKED)],
    "a name, a colon": [
        GET + line + b"\r\n" for line in (
            LENGTH.replace(b":", b" :"), LENGTH.replace(b":", b"\t:"), b" " + LENGTH,
            b"A: b\r\n\t" + LENGTH, b"Content-Length\r\n", b": a\r\n", b"\xa0" + LENGTH)],
    "control character": [GET + line + b"\r\n" for line in (b"A: b\r" + LENGTH, b"\0" + LENGTH)],
    "a whole number": [GET + b"Content-Length: %s\r\n\r\n" % value
                       for value in (b"", b"+0", b"-0", b"0, 50", b"0x10", b"0 0")],
    "must be chunked": [
        b"GET /healthz HTTP/1.0\r\nConnection: keep-alive\r\n" + CHUNKED + b"\r\n0\r\n\r\n",
        *(GET + b"Transfer-Encoding:%s\r\n\r\n" % value
          for value in (b" gzip, chunked", b" identity", b"\tchunked", b""))],
    "a chunk must be": [
        GET + CHUNKED + b"\r\n" + chunks + b"\r\n\r\n" for chunks in (
            b"1\r\na0", b"1\na\r\n0", b"1\r\na\n0", b"0x0", b"+0", b"\r\n0", b"0 a",
            b"0" * 99999)],
    "a line such as": [b"hello\r\n\r\n", b"CONNECT a:1 HTTP/1.1\r\n\r\n",
                       b"GET  / HTTP/1.1\r\n\r\n", b"GET http://[ HTTP/1.1\r\n\r\n"],
    "the version": [b"PRI * HTTP/2.0\r\n\r\n", b"GET /a b HTTP/1.1\r\n\r\n"]}


class Framing(ServerTest):
    @classmethod
    def setUpClass(cls):
        cls.start_shared()

    def test_a_doubtful_request_is_refused_with_the_cause_and_nothing_follows(self):
        before = self.server.metric("thumbnail_replies_total", '"400"')
        for cause, requests in DOUBTFUL.items():
            for request in requests:
                for earlier in b"", request_bytes("POST", "/thumbnail", SMALL):
                    with self.subTest(request[:99]), Client(self.server.port) as client:
                        client.send(earlier + request + HIDDEN)
                        self.assertTrue(not earlier or client.reply().status == 200)
                        self.assert_refused(client.reply(), 400, cause)
                        self.assertEqual(client.input.read(), b"")
        self.assertEqual(self.server.metric("thumbnail_replies_total", '"400"') - before,
                         2 * sum(map(len, DOUBTFUL.values())))
        self.server.wait_until_empty()

    def test_a_head_with_a_body_is_refused_without_one(self):
        with Client(self.server.port) as client:
            client.send(request_bytes("HEAD", "/healthz", HIDDEN))
            self.assertEqual(client.head_of_reply()[0], 400)
            self.assertEqual(client.input.read(), b"")

    def test_sound_requests_get_one_reply_each_however_they_are_cut(self):
        requests = [request_bytes("GET", "/healthz", HIDDEN) + b"\r\n",
                    GET + b"transfer-encoding:CHUNKED \r\n\r\n%X\r\n%s\r\n00\r\nA: b\r\n\r\n" %
                    (len(HIDDEN), HIDDEN),
                    b"\n\r\nGET /healthz HTTP/1.1\nA:\t\xe9\n\n", HIDDEN]
        stream = b"".join(requests)
        for step in 1, 7, len(stream):
            with Client(self.server.port) as client:
                client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for at in range(0, len(stream), step):
                    client.send(stream[at:at + step])
                    self.server.get("/healthz")  # by then it has read that much
                client.socket.shutdown(socket.SHUT_WR)
                self.assertEqual([client.reply().body for _ in requests], [b"ok\n"] * len(requests))
                self.assertEqual(client.input.read(), b"")

    def test_a_declared_length_is_judged_before_the_body_is_sent(self):
        start = b"POST /thumbnail HTTP/1.1\r\nExpect: %s\r\nContent-Length: %d\r\n\r\n"
        for expect, size, status in (b"100-continue", 2**64 + 1, 413), (b"more", 1, 417):
            with Client(self.server.port) as client:
                self.assertEqual(client.send(start % (expect, size)).reply().status, status)
        with Client(self.server.port) as client:
            client.send(start % (b"100-continue", len(SMALL)))
            self.assertEqual(client.head_of_reply()[0], 100)
            self.assertEqual(client.send(SMALL).reply().status, 200)


if __name__ == "__main__":
    unittest.main()
