"""Follows the tutorial: saves its files, runs its commands, and asks each server that they make."""

import contextlib
import http.client
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from programs import BUILD, PATIENCE, SANITIZER, SOURCE, OnDevice, configured, main, run

CLIENTS = 40


def collatz(n):
    steps = 0
    while n > 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


def as_if_installed():
    """Shell functions that give the tutorial's commands this build, and stricter warnings."""
    cflags = re.search(r"^CFLAGS = (.*)", (BUILD / "Makefile").read_text(), re.M)[1]
    q, with_cuda = shlex.quote, configured("CUDA") and not SANITIZER
    tool = f"{q(sys.executable)} {q(str(SOURCE / 'src/compile/evgpu-compile'))}"
    cuda = f"--nvcc {q(os.environ['NVCC'])} -arch 75" if with_cuda else ""
    return f"""
        cc() {{ command $CC {cflags} -Wall -Wextra -Werror -I{q(str(SOURCE / 'include'))} \\
            -L{q(str(BUILD / 'src/.libs'))} "$@"; }}
        evgpu-compile() {{ {tool} {cuda or '--no-cuda'} "$@"; }}
        pkg-config() {{ echo -levgpu; command pkg-config "${{@/#evgpu/libevent_core}}"; }}
    """


class Tutorial(OnDevice):
    def connect(self, port, server):
        deadline = time.monotonic() + PATIENCE
        while True:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
            try:
                connection.connect()
                self.addCleanup(connection.close)
                return connection
            except ConnectionRefusedError:
                self.assertTrue(server.poll() is None and time.monotonic() < deadline)
                time.sleep(0.005)

    def launches_for_a_burst(self, program):
        """The server is stopped while the requests are sent, so it finds them all at once."""
        with contextlib.ExitStack() as stack:
            reserved = stack.enter_context(socket.socket())  # keeps the port from other programs
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            port = reserved.getsockname()[1]
            server = stack.enter_context(
                subprocess.Popen([program, str(port)], env=self.env, stdout=subprocess.PIPE))
            stack.callback(server.kill)
            clients = [self.connect(port, server) for _ in range(CLIENTS)]
            for path in "/0", "/x", "/-1", "/1000000001":
                asker = self.connect(port, server)
                asker.request("GET", path)
                self.assertEqual(asker.getresponse().status, 400)
            server.send_signal(signal.SIGSTOP)
            os.waitpid(server.pid, os.WUNTRACED)
            numbers = [27, 1000000000, *range(1, CLIENTS - 1)]
            for client, number in zip(clients, numbers):
                client.request("GET", f"/{number}")
            server.send_signal(signal.SIGCONT)
            self.assertEqual([client.getresponse().read() for client in clients],
                             [b"%d\n" % collatz(number) for number in numbers])
            server.send_signal(signal.SIGINT)
            said = server.communicate(timeout=PATIENCE)[0]
            self.assertEqual(server.returncode, 0)
            return int(re.fullmatch(rb"(\d+) launches on cpu\n", said)[1])

    def test_every_step_works_and_the_last_batches(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        folder, files, launches = Path(scratch.name), {}, []
        (folder / "examples").symlink_to(SOURCE / "examples")
        self.env["LD_LIBRARY_PATH"] = str(BUILD / "src/.libs")
        page = (SOURCE / "docs/tutorial.md").read_text()
        for kind, text in re.findall(r"^```(c|sh)\n(.*?)^```$", page, re.M | re.S):
            if kind == "c":
                name, part = re.match(r"/\* ([\w.]+)(?:, part (\d))? \*/", text).groups()
                files.setdefault(name, {})[part] = text
                (folder / name).write_text("\n".join(files[name].values()))
                continue
            done = run("bash", "-ec", as_if_installed() + text, env=self.env, cwd=folder)
            self.assertEqual(done.returncode, 0, done.stderr.decode())
            if "-o server" in text:
                launches.append(self.launches_for_a_burst(folder / "server"))
        self.assertEqual(launches[0], CLIENTS)
        self.assertLess(launches[1], CLIENTS // 2)


if __name__ == "__main__":
    main()
