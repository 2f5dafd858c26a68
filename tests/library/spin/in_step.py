"""Notices when code changes under a spin model. modelled.txt names the functions that each model
follows, with a digest of their tokens, so comments, layout and moves between files do not count.
Speaks TAP. With --record it rewrites the digests."""

import hashlib
import re
import sys
from pathlib import Path

from csyntax import Function

HERE = Path(__file__).resolve().parent
RECORD = HERE / "modelled.txt"
ENTRY = re.compile(r"^(\S+\.pml) +(\S+) *(\S*)$", re.M)


def digest(name):
    return hashlib.sha256(" ".join(Function(name).words).encode()).hexdigest()[:12]


def record():
    try:
        RECORD.write_text(ENTRY.sub(lambda entry: f"{entry[1]:14} {entry[2]:32} {digest(entry[2])}",
                                    RECORD.read_text()))
    except LookupError as error:
        sys.exit(f"{error}; bring the names in {RECORD} up to date")


def faults(entries):
    if not entries:
        yield "it names no function"
    for _, function, recorded in entries:
        try:
            if digest(function) != recorded:
                yield f"{function}() has changed"
        except LookupError as error:
            yield str(error)


def check():
    entries = ENTRY.findall(RECORD.read_text())
    models = sorted({path.name for path in HERE.glob("*.pml")} | {entry[0] for entry in entries})
    print(f"1..{len(models)}")
    for model in models:
        found = list(faults([entry for entry in entries if entry[0] == model]))
        print(f"{'not ok' if found else 'ok'} - {model} is in step with the code")
        if found:
            print(f"# {'; '.join(found)}. Make the model match, then: ./run spin-record")


if __name__ == "__main__":
    record() if sys.argv[1:] == ["--record"] else check()
