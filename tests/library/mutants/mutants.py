"""Plants each fault of *_plants.py in a copy of the library, and requires that its test, which
passes on the sound copy, fails. Speaks TAP, and runs in the environment of the long forms."""

import argparse
import functools
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import core_plants
import feature_plants
import library_plants
import load_plants
import model_plants
import safety_plants
from library import BuildError, Library

PLANTS = core_plants.PLANTS + load_plants.PLANTS + feature_plants.PLANTS
PLANTS += library_plants.PLANTS + model_plants.PLANTS + safety_plants.PLANTS

# A test hangs once it has taken this long, and this many times as long as on the sound copy.
HANG_SECONDS, HANG_FACTOR = 4, 10
SOUND_SECONDS = 600
# A test gives what must not happen a few milliseconds, which a busy machine may not grant it.
TRIES = 5
# For each kind of run: its folder under tests/library, its program, and its device.
RUNS = {"cpu": ("suite", "./suite", "cpu"),
        "asan": ("suite", "./suite-no-jemalloc", "cpu"),
        "standin": ("suite", "./suite", "cuda"),
        "cuda": ("cuda", "./cuda-tests", "cuda"),
        "arming": ("mutants", "./arming", "cpu"),
        "progress": ("model", "./progress", "cpu"),
        "model": ("model", "./model", "cpu")}
WIDE = ["cpu */*", "standin */*", "cuda */*", "progress */*", "model cpu cpu", "model cuda cuda"]

SOURCE, BUILD = Path(os.environ["top_srcdir"]), Path(os.environ["top_builddir"])


def run_test(test, library_folder, seconds):
    """Gives "passes", "fails" or "hangs", and the output."""
    kind, *words = test.split()
    folder, program, device = RUNS[kind]
    if kind != "model":
        words = ["--jobs=1", "--fail-fast", "--color=never", f"--filter={words[0]}"]
    paths = [library_folder, BUILD / "tests/standin/lib", os.environ.get("LD_LIBRARY_PATH")]
    environment = dict(os.environ, EVGPU_DEVICE=device, EVGPU_TORTURE="0",
                       EVGPU_STANDIN="" if kind == "cuda" else "hardware=1",
                       LD_LIBRARY_PATH=":".join(str(path) for path in paths if path))
    environment.pop("CRITERION_OUTPUTS", None)  # these failures are not the run's
    log = library_folder / "test.log"
    with log.open("w") as output:
        process = subprocess.Popen([program, *words], cwd=BUILD / "tests/library" / folder,
                                   stdout=output, stderr=output, env=environment,
                                   start_new_session=True)
    try:
        verdict = "fails" if process.wait(seconds) else "passes"
    except subprocess.TimeoutExpired:
        verdict = "hangs"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            Path(f"/tmp/criterion_{process.pid}.sock").unlink(missing_ok=True)
    return verdict, log.read_text(errors="replace")


@functools.cache
def time_sound(test, library_folder):
    """Gives the time after which the test counts as hanging."""
    began = time.monotonic()
    verdict, output = run_test(test, library_folder, SOUND_SECONDS)
    if verdict != "passes":
        sys.exit(f"{output}\nerror: \"{test}\" {verdict} with nothing planted")
    if not test.startswith("model") and not re.search(r"Passing: [1-9]", output):
        sys.exit(f"{output}\nerror: \"{test}\" runs no test")
    return max(HANG_SECONDS, HANG_FACTOR * (time.monotonic() - began))


def try_plant(plant, library, tests, sound):
    """Gives whether it was caught, and a line on how."""
    try:
        folder = library.build_with(plant)
    except (BuildError, LookupError) as error:
        return False, f"cannot be planted: {error}"
    for test in tests * (TRIES if len(tests) == 1 else 1):
        verdict, output = run_test(test, folder, time_sound(test, sound))
        if verdict != "passes":
            first = re.search(r"\[FAIL\] (\w+)::(\w+)", output)
            name = f"{test.split()[0]} {first[1]}/{first[2]}" if first else test
            where = re.search(r"(\w+\.c:\d+): |CRASH", output)
            how = f"{verdict} ({where[1] or 'a crash'})" if where else verdict
            return True, f"{name} {how}"
    return False, f"survives {', '.join(tests)}"


def suits_build(test):
    """A sanitized build is slow, so it takes only the plants that need it."""
    if (os.environ.get("SANITIZER") or "") != ("address" if test.startswith("asan") else ""):
        return False
    return has("CUDA") or not re.search(r"\b(cuda|standin) |\bcuda$", test)


def has(feature):
    return f"#define HAVE_{feature} 1" in (BUILD / "config.h").read_text()


def skip(why):
    print(f"1..0 # SKIP {why}")
    sys.exit()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the plants to try (default: all)")
    parser.add_argument("--wide", action="store_true",
                        help="search the whole suites for a test that catches each")
    options = parser.parse_args()
    unknown = set(options.names) - {plant.name for plant in PLANTS}
    if unknown:
        parser.error(f"no plant is called {', '.join(sorted(unknown))}")
    if os.environ.get("EVGPU_TORTURE") != "1":
        skip("faults are planted only in the long form, with EVGPU_TORTURE=1")
    if not has("CRITERION"):
        skip("Criterion was not found")
    if not (BUILD / "src/.libs/libevgpu.so").exists():
        skip("this build has no shared library")

    asked = [plant for plant in PLANTS if plant.name in options.names or not options.names]
    plants = [plant for plant in asked if suits_build(plant.test)]
    if not options.names and not os.environ.get("SANITIZER"):
        share = int(os.environ.get("EVGPU_TORTURE_PERCENT", 100)) / 100
        plants = plants[::max(1, round(1 / share))]
    if not plants:
        skip("none of the plants is for this kind of build")
    wide = [test for test in WIDE if suits_build(test)] if options.wide else []

    library = Library(SOURCE, BUILD, BUILD / "tests/library/mutants/copy")
    sound = library.build_sound()
    caught = 0
    print(f"1..{len(plants)}")
    for plant in plants:
        was_caught, how = try_plant(plant, library, wide or [plant.test], sound)
        caught += was_caught
        print(f"{'ok' if was_caught else 'not ok'} - {plant.name}: {how}", flush=True)
    print(f"# {caught} of {len(plants)} plants were caught;",
          f"{len(asked) - len(plants)} more are for another kind of build, or a longer run")
    return caught != len(plants)


if __name__ == "__main__":
    sys.exit(main())
