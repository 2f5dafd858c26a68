"""The shipped nginx configuration, with only its ports changed, in front of two servers."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pictures
from harness import (EXAMPLE, PATIENCE, Client, ServerTest, on_every_device, request_bytes,
                     wait_until)
from pictures import encode, noise

NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
PHOTO = encode(noise(300, 200))  # more than nginx keeps in memory, so a retry reads its file
QUERY = "width=48&quality=100"
CLIENTS = 6

MAIN = """daemon off;
worker_processes 2;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    include shipped.conf;
}
"""


@unittest.skipUnless(NGINX, "nginx is not installed")
class BehindNginx(ServerTest):
    def start_nginx(self, first, second):
        """nginx inherits its listening socket, so that nobody can take the port meanwhile."""
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        os.chmod(folder.name, 0o755)  # under root, its workers run as nobody
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            self.port = listener.getsockname()[1]
            shipped = (EXAMPLE / "nginx.conf").read_text()
            for old, new in [(8080, self.port), (8081, first.port), (8082, second.port)]:
                self.assertEqual(shipped.count(f"127.0.0.1:{old}"), 1)
                shipped = shipped.replace(f"127.0.0.1:{old}", f"127.0.0.1:{new}")
            Path(folder.name, "shipped.conf").write_text(shipped)
            Path(folder.name, "nginx.conf").write_text(MAIN)
            nginx = subprocess.Popen([NGINX, "-p", folder.name, "-c", "nginx.conf", "-e", "stderr"],
                                     env={"NGINX": f"{listener.fileno()};"},
                                     pass_fds=[listener.fileno()])
        self.addCleanup(nginx.wait, PATIENCE)
        self.addCleanup(nginx.terminate)

    def under_load(self, first, second, trouble):
        """Every reply is the right one before, during and after the trouble."""
        self.start_nginx(first, second)
        expected = first.post(PHOTO, QUERY).body
        pictures.check(expected, PHOTO, (48, 32))
        over = threading.Event()

        def client():
            with Client(self.port) as connection:
                more = 10
                while more:
                    more -= over.is_set()
                    reply = connection.post(PHOTO, QUERY).reply()
                    self.assertEqual(reply.status, 200, reply.body[:200])
                    self.assertEqual(reply.body, expected)
                    if reply.headers["Connection"] == "close":
                        return client()

        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(client) for _ in range(CLIENTS)]
            try:
                wait_until(lambda: any(each.done() for each in clients) or
                           all(server.metric("evgpu_launches_total") > 20
                               for server in (first, second)), "both servers to have work")
                trouble()
            finally:
                over.set()
                for each in clients:
                    each.result()


@on_every_device
class Restart(BehindNginx):
    def test_no_client_sees_a_server_stop(self):
        first, second = self.start(), self.start()
        self.under_load(first, second, first.stop)
        second.stop()
        with Client(self.port) as client:
            reply = client.post(PHOTO).reply()
            self.assertEqual((reply.status, reply.headers["Retry-After"]), (503, "1"))
            self.assertEqual(client.get("/metrics").reply().status, 404)


class Methods(BehindNginx):
    def test_a_request_in_another_methods_body_reaches_no_server(self):
        servers = self.start(), self.start()
        self.start_nginx(*servers)
        hidden = request_bytes("POST", "/thumbnail", pictures.SMALL)
        for method in "HEAD", "GET", "PUT", "OPTIONS", "PROPFIND":
            with Client(self.port) as client:
                client.send(request_bytes(method, "/thumbnail", hidden))
                status, headers = client.head_of_reply()
                self.assertEqual((status, headers["Allow"]), (405, "POST"))
            with Client(self.port) as client:
                pictures.check(client.post(PHOTO, QUERY).reply().body, PHOTO, (48, 32))
        for server in servers:
            for status in '"400"', '"405"':
                self.assertEqual(server.metric("thumbnail_replies_total", status), 0)


class Loss(BehindNginx):
    device = "cuda"

    def test_no_client_sees_a_server_lose_its_device(self):
        first, second = self.start(grace_ms=200), self.start()

        def lose_the_device_with_a_request_in_it():
            first.control("pause=kernel")
            served = second.metric("evgpu_launches_total")
            # Whatever had passed the kernels has left by the time the other has served more.
            wait_until(lambda: first.metric("thumbnail_requests_in_progress") > 0 and
                       second.metric("evgpu_launches_total") > served + 20, "a stuck request")
            first.control("fault=0")
            first.expect_exit(3)

        self.under_load(first, second, lose_the_device_with_a_request_in_it)


if __name__ == "__main__":
    unittest.main()
