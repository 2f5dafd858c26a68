"""Starts thumbnail-server on a free port, sends it concurrent requests, checks the replies
against Pillow, saves the thumbnails and prints the rate and latency."""

import argparse
import contextlib
import http.client
import io
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image, ImageChops, ImageCms, ImageDraw, ImageOps, ImageStat

WIDTH = 256
CLIENTS = 8
PATIENCE = 120  # seconds: eight large photos at once can take long on a small, busy machine
ORIENTATION_TAG = 0x0112


class DemoError(Exception):
    pass


def generate_photo() -> bytes:
    """A landscape, stored on its side with an EXIF orientation, as a phone would store it."""
    size = (1600, 1200)
    picture = ImageOps.colorize(Image.linear_gradient("L").resize(size), "#1c4fa1", "#ffe2b0")
    draw = ImageDraw.Draw(picture)
    draw.ellipse((1150, 150, 1400, 400), fill="#fff3a0")
    draw.polygon([(0, 950), (450, 380), (800, 820), (1050, 600), (1600, 950)], fill="#4a5068")
    draw.rectangle((0, 950, *size), fill="#2f6b3a")
    for x in range(40, size[0], 60):
        draw.line((x, 1020, x, 1130), fill="white", width=8)
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    jpeg = io.BytesIO()
    picture.rotate(90, expand=True).save(jpeg, "JPEG", quality=90, exif=exif)
    return jpeg.getvalue()


@contextlib.contextmanager
def running_server(program: str) -> Iterator[tuple[str, int, int]]:
    """Yields the server's line about its device, its port and its process id."""
    command = [program, "--port=0", "--grace-ms=0", f"--deadline-ms={PATIENCE * 1000}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            device, address = server.stdout.readline(), server.stdout.readline()
            if not address:
                raise DemoError("the server did not start")
            yield device.strip(), int(address.rsplit(":", 1)[1]), server.pid
        finally:
            server.terminate()
    if server.returncode != 0:
        raise DemoError(f"the server exited with status {server.returncode}")


def connect(port: int) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=2 * PATIENCE))


def fetch(connection: http.client.HTTPConnection, photo: bytes, quality: int = 85) -> bytes:
    connection.request("POST", f"/thumbnail?width={WIDTH}&quality={quality}", photo)
    reply = connection.getresponse()
    body = reply.read()
    if reply.status != 200:
        raise DemoError(f"the server answered {reply.status}: {body.decode().strip()}")
    return body


def to_srgb(picture: Image.Image, profile: bytes) -> Image.Image:
    srgb = ImageCms.createProfile("sRGB")
    try:
        converted = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB")
    except ImageCms.PyCMSError:
        converted = None
    return converted or picture.convert("RGB")


def check(photo: bytes, thumbnail: bytes) -> str:
    """Compares a thumbnail with Pillow's, and describes it."""
    got = Image.open(io.BytesIO(thumbnail))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(photo)))
    assert upright
    if upright.mode == "CMYK":
        profile = upright.info.get("icc_profile")
        upright = to_srgb(upright, profile) if profile else upright.convert("RGB")
    scale = min(1, WIDTH / upright.width, 4096 / upright.height)
    if abs(got.width - upright.width * scale) > 1 or abs(got.height - upright.height * scale) > 1:
        raise DemoError(f"the thumbnail's size is {got.size}, for a photo of {upright.size}")
    # Pillow's box takes whole pixels only, so give it at least 8 by 8 of them to each.
    zoom = max(1, round(8 * scale))
    zoomed = upright.resize((upright.width * zoom, upright.height * zoom), Image.Resampling.NEAREST)
    expected = zoomed.resize(got.size, Image.Resampling.BOX)
    error = max(ImageStat.Stat(ImageChops.difference(got, expected)).mean)
    if error > 4:
        raise DemoError(f"the thumbnail differs from Pillow's by {error:.1f} of 255 on average")
    return (f"{upright.width}x{upright.height} -> {got.width}x{got.height}, "
            f"mean difference from Pillow's {error:.2f} of 255")


def run_client(port: int, pairs: list[tuple[bytes, bytes]], until: float) -> list[float]:
    """Sends one request after another, and returns the seconds that each took."""
    latencies: list[float] = []
    with connect(port) as connection:
        while not latencies or time.monotonic() < until:
            photo, expected = pairs[len(latencies) % len(pairs)]
            start = time.monotonic()
            if fetch(connection, photo) != expected:
                raise DemoError("a thumbnail made under load differs from the first")
            latencies.append(time.monotonic() - start)
    return latencies


def measure(port: int, pairs: list[tuple[bytes, bytes]], seconds: float) -> str:
    start = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(run_client, port, pairs, start + seconds) for _ in range(CLIENTS)]
        ms = sorted(1000 * took for client in clients for took in client.result())
    rate = len(ms) / (time.monotonic() - start)
    return (f"{len(ms)} requests from {CLIENTS} clients, all right: {rate:.0f} requests/s, "
            f"latency p50 {ms[len(ms) // 2]:.1f} ms, p99 {ms[len(ms) * 99 // 100]:.1f} ms")


def free_name(output: Path, stem: str, taken: set[Path]) -> Path:
    """Keeps the thumbnails of a/photo.jpg and b/photo.jpg apart."""
    path, number = output / f"{stem}-thumbnail.jpg", 1
    while path in taken:
        number += 1
        path = output / f"{stem}-{number}-thumbnail.jpg"
    taken.add(path)
    return path


def demo(program: str, paths: list[Path], output: Path, seconds: float) -> None:
    photos = [(path, path.read_bytes()) for path in paths]
    pairs: list[tuple[bytes, bytes]] = []
    taken: set[Path] = set()
    output.mkdir(parents=True, exist_ok=True)
    with running_server(program) as (device, port, _):
        print(device, flush=True)
        for path, photo in photos or [(Path("generated"), generate_photo())]:
            try:
                with connect(port) as connection:
                    verdict = check(photo, fetch(connection, photo, quality=100))
                    thumbnail = fetch(connection, photo)
            except DemoError as error:
                raise DemoError(f"{path}: {error}") from None
            saved = free_name(output, path.stem, taken)
            saved.write_bytes(thumbnail)
            pairs.append((photo, thumbnail))
            print(f"{path}: {verdict}\nsaved {saved}", flush=True)
        name = device.split()[1].rstrip(":")
        print(f"on {name}: {measure(port, pairs, seconds)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", required=True, help="the thumbnail-server program")
    parser.add_argument("--output", type=Path, default=Path("."), help="folder for thumbnails")
    parser.add_argument("--seconds", type=float, default=2, help="how long the load lasts")
    parser.add_argument("photos", nargs="*", type=Path, metavar="PHOTO.jpg")
    args = parser.parse_args()
    try:
        demo(args.server, args.photos, args.output, args.seconds)
    except (DemoError, OSError, http.client.HTTPException) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
