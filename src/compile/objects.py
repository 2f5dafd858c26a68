"""Reads an object file that has a section for each function and variable, to learn what each
uses. Unlike the source, that shows which overloads and template instances a kernel calls."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from programs import Programs

SECTION = re.compile(r"^ *\[ *(\d+)\] (\S+) +(\w+) +\w+ (\w+) \w+ \w+ +([A-Za-z]*) +\d+ +(\d+) ",
                     re.M)
SYMBOL = re.compile(r"^ *(\d+): \w+ +(\w+) (\w+) +\w+ +\w+ +(?:\[.*?\] +)?(\w+) ?(\S*)$", re.M)
RELOCATIONS = re.compile(r"^Relocation section .* at offset 0x(\w+) .*\n.*\n((?:.+\n)*)", re.M)


class ObjectFile:
    """A place in it is a section's number, or the name of an undefined symbol."""

    def __init__(self, programs: Programs, path: Path) -> None:
        listing = programs.binutils("readelf", "-W", "--sections", "--symbols", "--relocs", path)
        sections = SECTION.findall(listing)
        self.places: dict[str, str] = {}  # by symbol
        self.sizes: dict[str, int] = {}
        self.functions: dict[str, str] = {}  # by place
        self.writable = {number for number, _, _, _, flags, _ in sections if "W" in flags}
        self.constructors = [number for number, name, *_ in sections if name == ".init_array"]
        self.uses: dict[str, list[str]] = {}

        numbered = {}
        for number, size, kind, section, name in SYMBOL.findall(listing):
            place = numbered[int(number)] = name if section == "UND" else section
            self.places[name], self.sizes[name] = place, int(size, 0)
            if kind == "FUNC" or section == "UND":
                self.functions[place] = name
        targets = {int(offset, 16): target for _, _, kind, offset, _, target in sections
                   if kind in ("REL", "RELA")}
        for offset, rows in RELOCATIONS.findall(listing):
            infos = re.findall(r"(?m)^\w+ +(\w+)", rows)
            self.uses[targets[int(offset, 16)]] = list(dict.fromkeys(
                numbered[int(info, 16) >> (32 if len(info) == 16 else 8)] for info in infos))

    def undefined(self) -> list[str]:
        return [name for name, place in self.places.items() if name and name == place]

    def reached_from(self, *places: str) -> Iterator[str]:
        """The nearest first."""
        seen, waiting = set(places), list(places)
        for place in waiting:
            yield place
            waiting += [each for each in self.uses.get(place, []) if each not in seen]
            seen.update(self.uses.get(place, []))
