"""Drives far-end processes."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
import unittest
from pathlib import Path

BUILD = Path(os.environ["top_builddir"])
FAR_END = BUILD / "tests/library/peers/far-end"
SANITIZER = os.environ.get("SANITIZER", "")
LONG = os.environ.get("EVGPU_TORTURE") == "1"
PATIENCE = 60
EINVAL, ENOTSUP, ECANCELED, EDEPEND, EPEER = -10001, -10006, -10008, -10010, -10015
KEY, MIB = "a test's key", 1 << 20
FOREVER_MS = 600_000
# For the end that is to notice a silence. Its peer has to start UCX within it, on a busy machine.
SILENCE_MS = 2500 if SANITIZER else 1500


class End:
    def __init__(self, case, trusted, silence_ms=FOREVER_MS, key=KEY, prefix=(), env=None):
        env = {**os.environ, "EVGPU_DEVICE": "cpu", **(env or {})}
        if "#define HAVE_CUDA 1" in (BUILD / "config.h").read_text():
            paths = [str(BUILD / "tests/standin/lib"), env.get("LD_LIBRARY_PATH")]
            env.update(EVGPU_DEVICE="cuda", LD_LIBRARY_PATH=":".join(filter(None, paths)))
        self.case, self.lines, self.heard, self.killed = case, queue.Queue(), [], False
        self.process = subprocess.Popen([*prefix, FAR_END, str(silence_ms), str(int(trusted)), key],
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                                        env=env)
        self.pid = self.process.pid
        self.reader = threading.Thread(target=self.read)
        self.reader.start()
        case.addCleanup(self.finish)
        self.sync()

    def read(self):
        for line in self.process.stdout:
            self.lines.put(line.rstrip())
        self.lines.put(None)

    def finish(self):
        with self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.stdin.close()
            try:
                status = self.process.wait(PATIENCE)
            finally:
                self.process.kill()
                self.reader.join()
        self.case.assertEqual(status, -signal.SIGKILL if self.killed else 0)

    def kill(self):
        self.killed = True
        self.process.kill()

    def stop(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def tell(self, *commands):
        self.process.stdin.write("".join(f"{command}\n" for command in commands))
        self.process.stdin.flush()

    def said(self, word):
        return [line for line in self.heard if line.split()[0] == word]

    def hear(self, word, status=None, words=""):
        """Takes the first line that starts with word, and gives what follows its status."""
        while not self.said(word):
            line = self.lines.get(timeout=PATIENCE)
            self.case.assertIsNotNone(line, f"it ended before it said {word}: {self.heard}")
            self.heard.append(line)
        line = self.said(word)[0]
        self.heard.remove(line)
        _, got, rest = (line + "  ").split(" ", 2)
        if status is not None:
            self.case.assertEqual(int(got), status, line)
        self.case.assertRegex(line, words or word)
        return rest.strip()

    def sync(self):
        self.tell("ping")
        self.hear("pong")

    def listen(self, address="127.0.0.1:0"):
        self.tell(f"listen {address}")
        return self.hear("listening", 0)

    def connect(self, other, address):
        self.tell(f"connect {address}")
        self.hear("connected", 0)
        other.hear("accepted")

    def send_to(self, other, tag, size):
        other.tell(f"receive {tag} {size}")
        self.tell(f"send {tag} {size}")
        for end in self, other:
            end.hear(f"done-{tag}", 0)
            end.hear(f"released-{tag}")

    def loses_its_peer(self, words, *tags):
        self.hear("lost", EPEER, words)
        for tag in tags:
            self.hear(f"done-{tag}", EPEER, words)
            self.hear(f"released-{tag}")
        self.sync()
        self.case.assertEqual(self.heard, [], "a callback came twice")

    def descriptors(self):
        found = []
        for link in Path(f"/proc/{self.pid}/fd").iterdir():
            try:
                found.append(os.readlink(link))
            except FileNotFoundError:
                pass
        return found

    def listening(self):
        """The addresses of its listening TCP sockets, as the kernel writes them."""
        own = self.descriptors()
        rows = [line.split() for name in ("tcp", "tcp6")
                if (path := Path(f"/proc/{self.pid}/net/{name}")).exists()
                for line in path.read_text().splitlines()[1:]]
        return sorted(row[1].split(":")[0] for row in rows
                      if row[3] == "0A" and f"socket:[{row[9]}]" in own)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never came to that"
        time.sleep(0.002)


def skip_all(why):
    print(f"skipped: {why}")
    sys.exit(77)


def main():
    if not FAR_END.exists():
        skip_all("built without UCX")
    unittest.main(verbosity=2)
