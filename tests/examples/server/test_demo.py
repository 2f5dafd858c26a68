"""The demo runs, names its device, saves right thumbnails and notices wrong ones."""

import importlib.util
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from PIL import Image

from harness import EXAMPLE, PATIENCE, PROGRAM, ServerTest, environment, on_every_device
from pictures import SMALL, blobs, encode, noise, with_orientation


class DemoTest(ServerTest):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def demo(self, *photos):
        return subprocess.run([sys.executable, EXAMPLE / "demo.py", "--server", PROGRAM,
                               "--seconds=0", "--output=out", *photos], cwd=self.folder, text=True,
                              env=environment(self.device), capture_output=True, timeout=PATIENCE)

    def size_of(self, name):
        with Image.open(self.folder / "out" / name) as thumbnail:
            return thumbnail.size


@on_every_device
class Generated(DemoTest):
    def test_it_names_the_device_beside_its_figures(self):
        result = self.demo()
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertRegex(result.stdout, rf"\Adevice {self.device}(:0)?: \S")
        self.assertRegex(result.stdout, rf"on {self.device}.* requests/s, latency p50 .* p99 ")
        self.assertEqual("stand-in" in result.stdout, self.device == "cuda")
        self.assertEqual(self.size_of("generated-thumbnail.jpg"), (256, 192))


class Given(DemoTest):
    def test_photos_of_one_name_each_get_a_thumbnail(self):
        (self.folder / "b").mkdir()
        (self.folder / "my photo.jpg").write_bytes(with_orientation(encode(noise(600, 300)), 8))
        (self.folder / "b/my photo.jpg").write_bytes(SMALL)
        result = self.demo("my photo.jpg", "b/my photo.jpg")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(self.size_of("my photo-thumbnail.jpg"), (256, 512))
        self.assertEqual(self.size_of("my photo-2-thumbnail.jpg"), (96, 64))

    def test_a_bad_photo_is_named_with_the_cause(self):
        (self.folder / "notes.jpg").write_text("text")
        for name, cause in [("notes.jpg", "not a JPEG"), ("absent.jpg", "No such file")]:
            result = self.demo(name)
            self.assertEqual(result.returncode, 1)
            self.assertRegex(result.stderr, f"\\Ademo: (?=.*{name}).*{cause}.*\n\\Z")

    def test_the_comparison_of_cpu_time_runs(self):
        (self.folder / "a.jpg").write_bytes(SMALL)
        result = subprocess.run([sys.executable, "-B", EXAMPLE / "cpu_cost.py", "--server", PROGRAM,
                                 "--rounds=1", self.folder / "a.jpg"], text=True, timeout=PATIENCE,
                                env=environment("cpu"), capture_output=True)
        self.assertRegex(result.stdout, r"\Adevice cpu.*\n.*96x64.* Pillow .* ratio \d",
                         result.stderr)

    def test_its_check_refuses_a_wrong_thumbnail(self):
        spec = importlib.util.spec_from_file_location("demo", EXAMPLE / "demo.py")
        demo = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(demo)
        picture = blobs(512, 512)
        demo.check(encode(picture), encode(picture.reduce(2), quality=100, subsampling=0))
        for wrong in (picture.reduce(2).rotate(180), picture.reduce(4)):
            with self.assertRaises(demo.DemoError):
                demo.check(encode(picture), encode(wrong, quality=100, subsampling=0))


if __name__ == "__main__":
    unittest.main()
