"""Writes the C++ that follows the user's source and defines the evgpu_module_desc."""

from __future__ import annotations

from options import Options
from rewrite import Module
from tokens import encode

ESCAPED = [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
           for byte in range(256)]


def literal(data: bytes) -> str:
    return "\n".join('"' + "".join(ESCAPED[byte] for byte in data[at:at + 2048]) + '"'
                     for at in range(0, len(data) or 1, 2048))


def describe(module: Module, options: Options, image: bytes | None, opencl: str | None) -> str:
    """It is not preprocessed. The module and the tuned forms get their names from asm labels, so
    that they cannot clash with a name in the source."""
    lines = ["namespace evgpu_module_parts {"]
    kernels, signatures = [], []
    for kernel in module.kernels.values():
        name, place = kernel.name, kernel.place
        lines += [f"# {place.line} {literal(encode(place.file))}",
                  f"using K_{name} = evgpu_emulator::Kernel<&::{kernel.path}{name}>;"]
        tuned = options.cpu_forms.get(name)
        cpu = f"tuned_{tuned}" if tuned else f"K_{name}::cpu"
        kernels.append(f'{{"{name}", {cpu}, {options.max_shared.get(name, 0)}, {{}}}},')
        signatures.append(f'{{"{name}", K_{name}::params, K_{name}::param_count,'
                          f" ::{kernel.path}evgpu_bound_{name}}},")
    lines.append('# 1 "<evgpu-compile>" 3')
    for tuned in sorted(set(options.cpu_forms.values())):
        lines.append(f"int tuned_{tuned}(const evgpu_grid *, const uint32_t *, void *const *)"
                     f' asm("{tuned}");')
    variables = [f'evgpu_emulator::variable("{path}", ::{path}, {str(each.constant).lower()}),'
                 for path, each in module.variables.items()]
    lines += ["static const evgpu_kernel_desc kernels[] = {", *kernels, "};",
              "static const evgpu_signature signatures[] = {", *signatures, "};",
              "static constexpr evgpu_emulator::Variable variables[] = {", *variables, "{}};"]
    if image is not None:
        lines.append(f"alignas(16) static const char image[] = {literal(image)};")
    lines += [f'extern const evgpu_module_desc module asm("{options.name}")'
              ' __attribute__((visibility("default")));',
              f"const evgpu_module_desc module = {{sizeof module, {len(kernels)}, kernels,",
              "nullptr, 0," if image is None else f"image, {len(image)},",
              "nullptr," if opencl is None else literal(encode(opencl)) + ",",
              f"signatures, {len(signatures)}, 0, evgpu_emulator::Runtime<variables>::get()}};",
              "}"]
    return "\n" + "\n".join(lines) + "\n"
