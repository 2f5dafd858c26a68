"""Compares the CPU time of one thumbnail: the whole of thumbnail-server, HTTP included, against
Pillow's draft() and thumbnail() on bytes that are already in memory. The two take turns."""

import argparse
import ctypes
import http.client
import io
import random
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageChops, ImageOps

from demo import WIDTH, DemoError, connect, fetch, running_server


def generate_photo() -> bytes:
    """12 megapixels with detail at every scale, in about 3 MB, as a phone's are."""
    size, chance = (4032, 3024), random.Random(1)

    def noise(width: int, mode: str) -> Image.Image:
        small = (width, width * 3 // 4)
        data = chance.randbytes(small[0] * small[1] * len(mode))
        return Image.frombytes(mode, small, data).resize(size, Image.Resampling.BICUBIC)

    picture = noise(12, "RGB")
    for width, mode, share in [(100, "RGB", 0.25), (800, "L", 0.15), (size[0], "L", 0.04)]:
        picture = ImageChops.blend(picture, noise(width, mode).convert("RGB"), share)
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=92, subsampling=2)
    return jpeg.getvalue()


def with_pillow(photo: bytes) -> bytes:
    """As cheaply as Pillow can: draft() is given the thumbnail's own size."""
    picture = Image.open(io.BytesIO(photo))
    picture.draft("RGB", (WIDTH, WIDTH * picture.height // picture.width or 1))
    upright = ImageOps.exif_transpose(picture)
    assert upright
    upright.thumbnail((WIDTH, 4096))
    jpeg = io.BytesIO()
    upright.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def cpu_clock(pid: int) -> int:
    """Counts user and system time, of all the process's threads."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise DemoError("the server's CPU time cannot be read")
    return clock.value


def cost_ms(clock: int, work: Callable[[], bytes], count: int) -> float:
    start = time.clock_gettime(clock)
    for _ in range(count):
        work()
    return 1000 * (time.clock_gettime(clock) - start) / count


def compare(program: str, paths: list[Path], rounds: int) -> None:
    photos = [(str(path), path.read_bytes()) for path in paths] or [("generated", generate_photo())]
    with running_server(program) as (device, port, pid), connect(port) as connection:
        print(device)
        for name, photo in photos:
            pairs = [(cost_ms(cpu_clock(pid), lambda: fetch(connection, photo), 5),
                      cost_ms(time.CLOCK_PROCESS_CPUTIME_ID, lambda: with_pillow(photo), 5))
                     for _ in range(1 + rounds)][1:]  # the first round warms both up
            ours, pillows = map(statistics.median, zip(*pairs))
            ratios = [a / b for a, b in pairs]
            width, height = Image.open(io.BytesIO(photo)).size
            print(f"{name}, {width}x{height}, {len(photo) / 1e6:.1f} MB: server {ours:.1f} ms, "
                  f"Pillow {pillows:.1f} ms, ratio {statistics.median(ratios):.2f} "
                  f"({min(ratios):.2f} to {max(ratios):.2f} in {rounds} rounds)")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", required=True, help="the thumbnail-server program")
    parser.add_argument("--rounds", type=int, default=15, help="of five thumbnails each")
    parser.add_argument("photos", nargs="*", type=Path, metavar="PHOTO.jpg")
    args = parser.parse_args()
    try:
        compare(args.server, args.photos, max(1, args.rounds))
    except (DemoError, OSError, http.client.HTTPException) as error:
        print(f"cpu_cost: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
