"""The command line, the listening socket, threads and metrics."""

import os
import re
import resource
import subprocess
import unittest
from pathlib import Path

import pictures
from harness import PATIENCE, PROGRAM, ServerTest, environment, on_every_device, wait_until
from pictures import SMALL


def run(*flags, **how):
    return subprocess.run([PROGRAM, "--port=0", *flags], env=environment("cpu"), text=True,
                          capture_output=True, timeout=PATIENCE, **how)


def listening_addresses(server):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return [row[1].split(":")[0] for row in rows
            if row[1].endswith(f":{server.port:04X}") and row[3] == "0A"]


class CommandLine(ServerTest):
    def test_mistakes_name_their_cause(self):
        for flag, status, cause in [("--threads=0", 2, "--threads takes a number from 1 to 256"),
                                    ("--port=65536", 2, '"65536"'), ("--idle-ms=-1", 2, '"-1"'),
                                    ("--max-body=1X", 2, '"1X"'), ("--max-body=1KB", 2, '"1KB"'),
                                    ("--max-body=1mb", 2, "1000 or of 1024"),
                                    ("--max-body=1.1K", 2, "not a whole number"),
                                    ("--idle-ms=5m", 2, '"5m"'),
                                    ("--max-body=17179869185G", 2, "--max-body takes"),
                                    ("--max-buffered=1M", 2, "less than --max-body"),
                                    ("--colour", 2, "--colour"), ("photo.jpg", 2, "photo.jpg"),
                                    ("--bind=here", 1, '"here"'), ("--device=abacus", 1, "abacus")]:
            with self.subTest(flag):
                result = run(flag)
                self.assertEqual((result.returncode, result.stdout), (status, ""), result.stderr)
                self.assertIn(cause, result.stderr)

    def test_every_spelling_of_a_size_means_the_same(self):
        for spelling in ("1572864", "1536k", "1536KiB", "1.5M", "1.5 Mi", "0x180000", "1572864B"):
            server = self.start(max_memory=spelling)
            self.assertEqual(server.metric("evgpu_pool_limit_bytes", "host"), 1572864, spelling)

    def test_the_manual_gives_the_real_defaults(self):
        manual = (Path(__file__).resolve().parents[3] / "docs/example-servers.md").read_text()
        real = dict(re.findall(r"(--[a-z-]+) (?:N|SIZE) .*\[(\w+)\]", run("--help").stdout))
        rows = re.findall(r"^\| (`--.*?) \| (\d.*?) \|", manual, re.MULTILINE)
        self.assertGreater(len(rows), 5)
        for names, defaults in rows:
            self.assertEqual([real[name.strip("`")] for name in names.split(", ")],
                             defaults.split(", "), names)

    def test_too_few_descriptors_stop_the_start(self):
        result = run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)))
        self.assertEqual(result.returncode, 1)
        self.assertIn("descriptors; the limit is 100", result.stderr)

    def test_inherited_descriptors_count(self):
        inherited = [os.open(os.devnull, os.O_RDONLY) for _ in range(100)]
        for fd in inherited:
            self.addCleanup(os.close, fd)
        result = run(pass_fds=inherited,
                     preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (700, 700)))
        self.assertRegex(result.stderr, r"need 74\d descriptors; the limit is 700")

    def test_it_listens_on_loopback_unless_told_otherwise(self):
        self.assertEqual(listening_addresses(self.start()), ["0100007F"])
        self.assertEqual(listening_addresses(self.start(bind="127.0.0.2")), ["0200007F"])

    def test_a_second_server_cannot_share_the_port(self):
        server = self.start(threads=2)
        result = run("--threads=2", f"--port={server.port}")
        self.assertEqual(result.returncode, 1)
        self.assertIn(f"cannot listen on 127.0.0.1 port {server.port}", result.stderr)


@on_every_device
class Metrics(ServerTest):
    def test_every_thread_serves_and_any_reports_for_all(self):
        server = self.start(threads=3)
        sent = 0

        def all_have_served():
            nonlocal sent
            sent += 1
            pictures.check(server.post(SMALL, "width=48&quality=100").body, SMALL, (48, 32))
            return all(server.metric("evgpu_launches_total", f'thread="{n}"') for n in range(3))

        wait_until(all_have_served, "each thread to make a thumbnail")
        server.wait_for("evgpu_launches_total", 2 * sent)

    def test_counts_are_exact_and_in_prometheus_form(self):
        server = self.start(max_memory="64M")
        for body in (SMALL, SMALL, b"text"):
            server.post(body, "width=48")
        server.wait_until_empty()
        for name, label, value in [("evgpu_chains_submitted_total", "", 5),
                                   ("evgpu_chains_ended_total", "succeeded", 4),
                                   ("evgpu_chains_ended_total", "failed", 1),
                                   ("evgpu_moved_bytes_total", "upload", 2 * 96 * 64 * 3),
                                   ("evgpu_moved_bytes_total", "download", 2 * 48 * 32 * 3),
                                   ("evgpu_pool_limit_bytes", 'pool="device"', 64 << 20),
                                   ("evgpu_device_lost", "", 0),
                                   ("thumbnail_replies_total", '"415"', 1)]:
            self.assertEqual(server.metric(name, label), value, name)

        reply = server.get("/metrics")
        self.assertEqual(reply.headers["Content-Type"], "text/plain; version=0.0.4; charset=utf-8")
        families = reply.body.decode().split("# HELP ")
        self.assertEqual(families.pop(0), "")
        for family in families:
            kind = "counter" if family.split()[0].endswith("_total") else "gauge"
            self.assertRegex(family, rf'\A([a-z_]+) .+\n# TYPE \1 {kind}\n'
                             rf'(\1{{device="{self.device}(:0)?"(,[a-z]+="\w+")+}} \d+\n)+\Z')
        series = [line.rsplit(" ", 1)[0] for line in reply.body.decode().splitlines()]
        self.assertEqual(len(series), len(set(series)))


if __name__ == "__main__":
    unittest.main()
