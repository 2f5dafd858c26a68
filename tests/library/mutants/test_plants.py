"""Keeps the plants in step with the sources and the tests, without planting any."""

import re
import subprocess
import unittest

from library import compiler_for
from mutants import BUILD, PLANTS, RUNS, SOURCE


def declarations_in(folder):
    """What each test's macro starts with: "suite/name", or "name" if the macro has the suite."""
    text = "".join(path.read_text() for path in (SOURCE / "tests/library" / folder).glob("*.c"))
    return {f"{first}/{second}" if second else first for first, second in
            re.findall(r"^[A-Z_0-9]+\(\s*(?:TEST\w*,\s*)?(\w+)(?:,\s*(\w+)[,)])?", text,
                       re.MULTILINE)}


class Plants(unittest.TestCase):
    def test_each_finds_its_place_and_compiles(self):
        compiler = compiler_for(BUILD, SOURCE / "src")
        for plant in PLANTS:
            with self.subTest(plant.name):
                file, text = plant.applied()
                self.assertTrue(text != (SOURCE / "src" / file).read_text(), "it changes nothing")
                result = subprocess.run([*compiler, "-fsyntax-only", "-xc", "-"], input=text,
                                        cwd=BUILD / "src", text=True, capture_output=True)
                self.assertFalse(result.returncode, result.stderr)

    def test_each_names_a_test_that_exists(self):
        known = {kind: declarations_in(folder) for kind, (folder, _, _) in RUNS.items()}
        for plant in PLANTS:
            kind, name = plant.test.split(maxsplit=1)
            with self.subTest(plant.name):
                self.assertTrue(kind == "model" or {name, name.split("/")[1]} & known[kind],
                                f"there is no {name}")

    def test_no_two_share_a_name(self):
        self.assertEqual(len({plant.name for plant in PLANTS}), len(PLANTS))


if __name__ == "__main__":
    unittest.main(verbosity=2)
