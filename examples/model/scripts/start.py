"""Starts one of the model servers on loopback, for a demo or a benchmark."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def server(program: str, model: Path, *options: str) -> Iterator[tuple[int, int, str]]:
    """Gives its port, its process id, and the line that names its device."""
    command = [program, f"--model={model}", "--port=0", "--grace-ms=0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            device, address = process.stdout.readline(), process.stdout.readline()
            if not address:
                raise OSError(f"{Path(program).name} did not start")
            yield int(address.rsplit(":", 1)[1]), process.pid, device.strip()
        finally:
            process.terminate()
