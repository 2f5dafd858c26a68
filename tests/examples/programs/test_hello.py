"""The hello example. tests/tools/install builds it outside the tree."""

import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from programs import BUILD, HELLO, SANITIZER, SOURCE, OnDevice, main, on_every_device, run

EXAMPLE = SOURCE / "examples/hello"


@on_every_device()
class Hello:
    def test_doubles_every_number_and_names_its_device(self):
        first, second = self.succeed(HELLO).decode().splitlines()
        self.assertRegex(first, rf"^Doubling 1 to 1000 on {self.device}(:0)?: \S")
        self.assertEqual(second, f"2 4 6 ... 2000, in all {2 * sum(range(1001))}")


class OnAGpuHost(OnDevice):
    device = "cuda"

    def setUp(self):
        super().setUp()
        if SANITIZER:
            self.skipTest("the plain build checks this")
        self.work = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.source = (EXAMPLE / "hello.c").read_text()

    def test_the_line_in_its_comment_builds_it_alone(self):
        libraries = BUILD / "src/.libs"
        (self.work / "evgpu.pc").write_text(
            "Name: evgpu\nDescription: uninstalled\nVersion: 0\nRequires: libevent_core\n"
            f"Cflags: -I{shlex.quote(str(SOURCE / 'include'))}\n"
            f"Libs: -L{shlex.quote(str(libraries))} -levgpu\n")
        shutil.copy(EXAMPLE / "hello.c", self.work)
        self.env["PKG_CONFIG_PATH"] = str(self.work)
        self.env["LD_LIBRARY_PATH"] += f":{libraries}"
        self.env["EVGPU_STANDIN_KERNELS"] = str(HELLO.parent)
        self.succeed("sh", "-c", re.search(r"\* +(cc .*) \*/", self.source)[1], cwd=self.work)
        self.assertRegex(self.succeed(self.work / "a.out").decode(),
                         r"on cuda:0: stand-in.*\n2 4 6 ... 2000, in all 1001000")

    def machine_code(self, source):
        cubin = self.work / "scale.cubin"
        self.succeed(os.environ["NVCC"], "-cubin", "-arch=sm_80", "-o", cubin, source)
        return re.findall(rb"^  0x.*", self.succeed("readelf", "-x.text.scale", cubin), re.M)

    def test_its_ptx_gives_the_machine_code_of_its_source(self):
        """The stand-in runs no PTX, so only this shows that a GPU would compute the same."""
        lines = re.findall(r'"(.*)"', re.search(r'scale_ptx\[\] =(.*?");', self.source, re.S)[1])
        (self.work / "scale.ptx").write_text("".join(lines).replace("\\n", "\n"))
        code = self.machine_code(self.work / "scale.ptx")
        self.assertGreater(len(code), 8)
        self.assertEqual(code, self.machine_code(EXAMPLE / "scale.cu"))


class Refusals(OnDevice):
    def test_an_unknown_device_is_named(self):
        result = run(HELLO, env={**self.env, "EVGPU_DEVICE": "abacus"})
        self.assertEqual((result.returncode, result.stdout), (1, b""))
        self.assertRegex(result.stderr.decode(), r'^hello: .*"abacus"')


if __name__ == "__main__":
    main()
