"""Starts the unmodified thumbnail-server on a device, and talks to it over loopback."""

import collections
import fcntl
import glob
import http.client
import json
import os
import re
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import termios
import time
import unittest
from pathlib import Path

BUILD = Path(os.environ["top_builddir"])
EXAMPLE = Path(__file__).resolve().parents[3] / "examples/thumbnail-server"
PROGRAM = str(BUILD / "examples/thumbnail-server/thumbnail-server")
PATIENCE = 120  # seconds; only a failing test waits this long
NEVER = 3600000  # milliseconds

Reply = collections.namedtuple("Reply", "status headers body")


def why_not(device):
    config = (BUILD / "config.h").read_text()
    if device == "cuda" and "#define HAVE_CUDA 1" not in config:
        return "built without the CUDA toolkit"
    if device == "opencl" and "#define HAVE_OPENCL 1" not in config:
        return "built without the OpenCL headers"
    if device == "opencl" and not glob.glob("/etc/OpenCL/vendors/*.icd"):
        return "no OpenCL runtime is installed"
    return None


def environment(device, standin=""):
    """On "cuda" the driver is always the stand-in, like real hardware."""
    return dict(os.environ, EVGPU_DEVICE=device, EVGPU_STANDIN=f"hardware=1,{standin}",
                LD_LIBRARY_PATH=str(BUILD / "tests/standin/lib"))


def wait_until(condition, what):
    end = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > end:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.002)


def request_bytes(method, path, body=b"", headers=""):
    head = f"{method} {path} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


class Client:
    """One connection, whose request and reply can be far apart."""

    def __init__(self, port, slow_reader=False):
        self.socket = socket.socket()
        self.socket.settimeout(PATIENCE)
        if slow_reader:  # keeps the kernel's buffers small, the server's too
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        try:
            self.socket.connect(("127.0.0.1", port))
        except OSError:
            self.socket.close()
            raise
        self.input = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data)
        return self

    def post(self, body, query=""):
        return self.send(request_bytes("POST", f"/thumbnail?{query}", body))

    def get(self, path):
        return self.send(request_bytes("GET", path))

    def has_input(self):
        return bool(select.select([self.socket], [], [], 0)[0])

    def head_of_reply(self):
        line = self.input.readline()
        if not line:
            raise ConnectionError("closed without a reply")
        assert line.startswith(b"HTTP/1."), line
        return int(line.split()[1]), http.client.parse_headers(self.input)

    def reply(self):
        status, headers = self.head_of_reply()
        length = int(headers.get("Content-Length", -1))
        body = self.input.read(length)
        assert length in (-1, len(body)), "the reply was cut off"
        return Reply(status, headers, body)

    def close(self, reset=False):
        if reset:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.input.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Server:
    """Options are the command line's. No time limit applies unless a test sets it."""

    def __init__(self, device, standin="", program=PROGRAM, **options):
        options = dict(port=0, grace_ms=0, deadline_ms=NEVER, idle_ms=NEVER, transfer_ms=NEVER,
                       drain_ms=NEVER) | options
        self.device = device
        self.folder = tempfile.TemporaryDirectory()
        self.files = Path(self.folder.name)
        self.clients = []
        standin = f"control={self.files}/control,report={self.files}/report,{standin}".rstrip(",")
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        with open(self.files / "stderr", "w") as log:
            self.process = subprocess.Popen([program, *flags], env=environment(device, standin),
                                            stdout=subprocess.PIPE, stderr=log, text=True)
        with self.process.stdout as output:
            self.banner = output.readline() + output.readline()
        port = re.search(r"listening on http://.*:(\d+)\n", self.banner)
        assert port, f"the server did not start: {self.log()}"
        assert self.banner.startswith(f"device {device}"), self.banner
        self.port = int(port[1])

    def log(self):
        return (self.files / "stderr").read_text()

    def connect(self, **how):
        self.clients.append(Client(self.port, **how))
        return self.clients[-1]

    def post(self, body, query=""):
        with Client(self.port) as client:
            return client.post(body, query).reply()

    def get(self, path):
        with Client(self.port) as client:
            return client.get(path).reply()

    def metric(self, name, label=""):
        """The sum over the series of this name that have this label."""
        lines = self.get("/metrics").body.decode().splitlines()
        values = [int(line.split()[-1]) for line in lines
                  if line.startswith(name + "{") and label in line]
        assert values, f"no metric {name} {label}"
        return sum(values)

    def wait_for(self, name, value, label=""):
        wait_until(lambda: self.metric(name, label) == value, f"{name} {label} to be {value}")

    def wait_until_empty(self):
        """Nothing of any request is left, and the one connection is the one that asks."""
        for name in ("thumbnail_requests_in_progress", "thumbnail_buffered_bytes",
                     "thumbnail_reply_bytes", "thumbnail_requests_waiting", "evgpu_chains_held",
                     "evgpu_pool_used_bytes", "evgpu_room_waiters"):
            self.wait_for(name, 0)
        wait_until(lambda: self.metric("thumbnail_connections") == 1, "connections to close")

    def is_listening(self):
        try:
            Client(self.port).close()
        except (ConnectionRefusedError, ConnectionResetError):
            return False
        return True

    def control(self, options):
        """Sets options of the stand-in driver. It has applied a line once it reads the next."""
        with open(self.files / "control", "wb", buffering=0) as pipe:
            for line in (options, "stall_us=0"):
                pipe.write(line.encode() + b"\n")
                wait_until(lambda: self.process.poll() is not None or
                           not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))),
                           "the stand-in to read its control pipe")

    def driver_counts(self):
        """The stand-in's, once the server has exited."""
        return json.loads((self.files / "report").read_text())

    def signal(self, number=signal.SIGTERM):
        self.process.send_signal(number)

    def expect_exit(self, status):
        got = self.process.wait(PATIENCE)
        assert got == status, f"exit status {got}, not {status}:\n{self.log()}"

    def stop(self):
        """Under a sanitizer, status 0 also means no leak."""
        for client in self.clients:
            client.close()
        self.signal()
        self.expect_exit(0)
        if self.device == "cuda":
            assert self.driver_counts()["live"] == 0, self.driver_counts()

    def close(self):
        try:
            if self.process.returncode is None:
                self.stop()
        finally:
            self.process.kill()
            self.process.wait()
            for client in self.clients:
                client.close()
            self.folder.cleanup()


class ServerTest(unittest.TestCase):
    device = "cpu"

    @classmethod
    def setUpClass(cls):
        if why_not(cls.device):
            raise unittest.SkipTest(why_not(cls.device))

    @classmethod
    def start_shared(cls, **options):
        cls.server = Server(cls.device, **options)
        cls.addClassCleanup(cls.server.close)

    def start(self, **options):
        server = Server(self.device, **options)
        self.addCleanup(server.close)
        return server

    def assert_refused(self, reply, status, cause):
        self.assertEqual((reply.status, reply.headers["Content-Type"]),
                         (status, "text/plain; charset=utf-8"), reply.body[:200])
        self.assertIn(cause, reply.body.decode())
        self.assertEqual(reply.headers["Retry-After"], "1" if status == 503 else None)


def on_every_device(tests):
    """Adds a copy of a class of tests for each device besides the CPU."""
    for device in ("cuda", "opencl"):
        name = f"{tests.__name__}_{device}"
        copy = type(name, (tests,), {"device": device, "__module__": tests.__module__})
        setattr(sys.modules[tests.__module__], name, copy)
    return tests
