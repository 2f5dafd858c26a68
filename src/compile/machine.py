"""What depends on the processor that the CPU forms are for."""

from __future__ import annotations

import re

DIVISION = re.compile(r"^\t(i?)div([bwlq])\t([^#\n]*).*$", re.M)
WIDE_DIVISION = re.compile(r"^\t(?:callq?|jmpq?)\t\*?__u?(?:div|mod|divmod)ti[34]\b", re.M)
# By an instruction's suffix: where the quotient and the remainder go.
REGISTERS = {"b": ("%al", "%ah"), "w": ("%ax", "%dx"), "l": ("%eax", "%edx"), "q": ("%rax", "%rdx")}


def protection_flags(machine: str) -> list[str]:
    """The linker turns a protection off for the whole program if one object is without it."""
    if re.match(r"x86_64|i\d86", machine):
        return ["-fcf-protection=full"]
    return ["-mbranch-protection=standard"] if machine.startswith("aarch64") else []


def guard_divisions(assembly: str, machine: str) -> str:
    """x86 alone raises a signal for an integer divided by 0, or the least one by -1. A GPU goes on
    with an unspecified value. Here x / 0 has all bits set, x % 0 is x, and the least wraps.

    Only the compiler knows which divisions are of integers, so this works on its output."""
    def guard(match: re.Match[str]) -> str:
        size, divisor, label = match[2], match[3].strip(), f".Levgpu_{match.start()}_"
        quotient, rest = REGISTERS[size]
        lines = [f"cmp{size} $0, {divisor}", f"je {label}zero"]
        if match[1]:
            lines += [f"cmp{size} $-1, {divisor}", f"jne {label}divide", f"neg{size} {quotient}",
                      f"mov{size} $0, {rest}", f"jmp {label}done"]
        else:
            lines += [f"jmp {label}divide"]
        lines += [f"{label}zero: mov{size} {quotient}, {rest}", f"mov{size} $-1, {quotient}",
                  f"jmp {label}done", f"{label}divide: {match[0]}", f"{label}done:"]
        return "\n".join("\t" + line for line in lines)

    if not re.match(r"x86_64|i\d86", machine):
        return assembly
    # The run-time library divides 128 bits, by %rcx:%rdx. It gets 1 in place of 0.
    return WIDE_DIVISION.sub(r"\tmovq %rdx, %rax; orq %rcx, %rax; cmpq $1, %rax; adcq $0, %rdx\n"
                             r"\g<0>", DIVISION.sub(guard, assembly))
