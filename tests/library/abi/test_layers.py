"""Each folder of src/ uses only those before it in LAYERS, by its includes and by its symbols,
and its files call each other one way only."""

import re
import unittest
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from abi import BUILD, SOURCE, output

LAYERS = ["base", "backend", "exec", "memory", "transfer", "loop", "object", "sched", "steps",
          "batch", "api", "interop", "ucx"]
FILES = sorted(path.relative_to(SOURCE / "src") for path in (SOURCE / "src").glob("*/**/*.[ch]")
               if SOURCE / "src/compile" not in path.parents)


def upward(uses):
    """Those (user, used, how) in which the second file belongs to a later folder."""
    return [f"{user} uses {used} ({how})" for user, used, how in uses
            if LAYERS.index(Path(used).parts[0]) > LAYERS.index(Path(user).parts[0])]


def includes():
    for file in FILES:
        text = (SOURCE / "src" / file).read_text()
        for name in re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', text, re.M):
            for folder in (SOURCE / "src" / file.parent, SOURCE / "src"):
                if (folder / name).is_file():
                    yield file, (folder / name).resolve().relative_to(
                        (SOURCE / "src").resolve()), "#include"
                    break


def references():
    defined_in, wanted = {}, []
    for file in FILES:
        # Found by way of the sources, so that the object of a deleted file does not count.
        pattern = re.compile(rf"(\w+_la-)?{re.escape(file.stem)}\.o")
        for path in (BUILD / "src" / file.parent).glob("**/*.o"):
            if file.suffix != ".c" or not pattern.fullmatch(path.name):
                continue
            if path.parent not in (BUILD / "src" / file.parent / sub for sub in ("", ".libs")):
                continue
            for line in output("nm", "-gP", path).splitlines():
                name, kind = line.split()[:2]
                if kind in "Uwv":
                    wanted.append((file, name))
                else:
                    defined_in[name] = file
    return [(file, defined_in[name], name) for file, name in wanted if name in defined_in]


def circles(uses):
    """Files, taken with their headers, from which the uses lead back to themselves."""
    used_by = {}
    for user, used, _ in uses:
        user, used = (str(Path(file).with_suffix("")) for file in (user, used))
        if user != used:
            used_by.setdefault(user, set()).add(used)
    try:
        TopologicalSorter(used_by).prepare()
    except CycleError as error:
        return error.args[1]
    return []


class Layers(unittest.TestCase):
    maxDiff = None

    def assert_one_way(self, uses):
        read = {user.parts[0] for user, _, _ in uses} | {"ucx"}  # a build may be without that
        self.assertEqual(read, set(LAYERS), "nothing was read")
        self.assertEqual(upward(uses), [])

    def test_every_folder_has_a_place(self):
        self.assertEqual({file.parts[0] for file in FILES}, set(LAYERS))

    def test_includes_go_one_way(self):
        self.assert_one_way(list(includes()))

    def test_symbols_go_one_way(self):
        self.assert_one_way(references())

    def test_files_call_each_other_in_no_circle(self):
        self.assertEqual(circles(references()), [])

    def test_a_circle_is_noticed(self):
        self.assertNotEqual(circles([("api/a.c", "api/b.c", "f"), ("api/b.c", "api/a.c", "g")]), [])

    def test_an_upward_use_is_noticed(self):
        uses = [("api/a.c", "base/b.h", "down"), ("backend/cpu/a.c", "exec/b.h", "up")]
        self.assertEqual(upward(uses), ["backend/cpu/a.c uses exec/b.h (up)"])


if __name__ == "__main__":
    unittest.main(verbosity=2)
