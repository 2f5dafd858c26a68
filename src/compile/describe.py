"""Writes C++: what follows the user's source and makes CPU forms of its kernels, and the
evgpu_module_desc. They are compiled apart, since the second has only the forms that proved sound.
Symbols get their names from asm labels, so that they cannot clash with a name in the source."""

from __future__ import annotations

from dataclasses import dataclass, field

from kernels import Kernel
from options import Options, setting_for
from tokens import encode

ESCAPED = [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
           for byte in range(256)]
FORM_PARAMS = "const evgpu_grid *grid, const uint32_t *block, void *const *args"


@dataclass
class Module:
    kernels: list[Kernel]
    image: bytes | None = None
    opencl: str | None = None
    has_forms: bool = False
    undefined: list[str] = field(default_factory=list)  # in the forms' object


def literal(data: bytes | str | None) -> str:
    if data is None:
        return "nullptr"
    data = encode(data) if isinstance(data, str) else data
    return "\n".join('"' + "".join(ESCAPED[byte] for byte in data[at:at + 2048]) + '"'
                     for at in range(0, len(data) or 1, 2048))


def form_text(kernel: Kernel) -> str:
    """What it defines is read back from the object: counts from sizes, and the function's symbol
    from a pointer."""
    number, scope = kernel.number, kernel.scope
    alias = f"::{scope.path}evgpu_kernel_{number}"

    def constant(kind: str, name: str, value: str) -> str:
        return f'extern {kind} const {name}_{number} asm("evgpu_{name}_{number}") = {value};'

    parts = [f"{scope.opening}struct evgpu_kernel_{number} :",
             f"::evgpu_emulator::Kernel<{kernel.addresses[0]}> {{ static constexpr auto",
             f"evgpu_bound = ::evgpu_emulator::max_threads{kernel.bound}; }};",
             "}" * scope.opening.count("{"), "namespace evgpu_module_parts {",
             constant(f"decltype({alias}::params)", "params", f"{alias}::params"),
             f'int form_{number}({FORM_PARAMS}) asm("evgpu_form_{number}");',
             f"int form_{number}({FORM_PARAMS}) {{ return {alias}::cpu(grid, block, args); }}"]
    if kernel.entry:
        sizes = "".join(f"{size}, " for size in kernel.entry.sizes)
        parts.append(f"static_assert({alias}::takes({{{sizes}0}}),"
                     ' "its parameters have other sizes than on a GPU");')
    else:  # what the PTX would have told
        parts += [constant("void *", "address", f"(void *){alias}::address"),
                  constant(f"evgpu_emulator::Array<char, {alias}::evgpu_bound + 1>", "bound", "{}")]
    return f'# 1 "@k{number}" 3\n' + " ".join(parts) + " }"


def forms_text(kernels: list[Kernel], variables: dict[str, bool]) -> str:
    """It is not preprocessed. Each kernel and variable has a made-up file, for its errors."""
    lines = ["", *(form_text(each) for each in kernels if each.addresses),
             "namespace evgpu_module_parts {",
             "static constexpr evgpu_emulator::Variable variables[] = {"]
    for path, is_constant in variables.items():
        lines += [f'# 1 "@v{path}" 3',
                  f'evgpu_emulator::variable("{path}", ::{path}, {str(is_constant).lower()}),']
    return "\n".join([*lines, '# 1 "<evgpu-compile>" 3', "{}};",
                      'extern const evgpu_cpu_runtime runtime asm("evgpu_runtime") ='
                      " evgpu_emulator::runtime<variables>();", "}", ""])


def description_text(module: Module, options: Options) -> str:
    hidden = '__attribute__((visibility("hidden")))'
    lines, kernels, signatures = ["#include <evgpu/evgpu.h>"], [], []
    for number, kernel in enumerate(module.kernels):
        by_hand = setting_for(options.cpu_forms, kernel.name)
        form, origin, name = "nullptr", "nullptr", literal(kernel.name)
        if by_hand or not kernel.lack:
            form = f"form_{number}"
            lines.append(f'int {form}({FORM_PARAMS}) asm("{by_hand}");' if by_hand else
                         f'int {form}({FORM_PARAMS}) asm("evgpu_form_{kernel.number}") {hidden};')
        if form == "nullptr" or kernel.params is not None or (
                kernel.entry and not kernel.entry.everywhere):
            origin = f"&origin_{number}"
            reason = str(kernel.lack) if form == "nullptr" else None
            lines.append(f"static const evgpu_kernel_origin origin_{number} ="
                         f" {{{literal(kernel.symbol or None)}, {literal(reason)}}};")
        shared = setting_for(options.max_shared, kernel.name) or 0
        kernels.append(f"{{{name}, {form}, {shared}, {{}}, {origin}}},")
        if kernel.param_count is not None:
            lines.append(f"extern const evgpu_param params_{number}[]"
                         f' asm("evgpu_params_{kernel.number}") {hidden};')
            bound = kernel.entry.max_threads if kernel.entry else kernel.max_threads
            signatures.append(f"{{{name}, params_{number}, {kernel.param_count}, {bound}}},")
    # No form reaches these, but a variable may hold the address of one.
    for number, symbol in enumerate(module.undefined):
        lines += [f'void missing_{number}() asm("{symbol}");',
                  f"void missing_{number}() {{ __builtin_trap(); }}"]
    lines += ["static const evgpu_kernel_desc kernels[] = {", *kernels, "{}};",
              "static const evgpu_signature signatures[] = {", *signatures, "{}};",
              f'extern const evgpu_cpu_runtime runtime asm("evgpu_runtime") {hidden};']
    if module.image is not None:
        lines.append(f"alignas(16) static const char image[] = {literal(module.image)};")
    lines += [f'extern const evgpu_module_desc description asm("{options.name}")'
              ' __attribute__((visibility("default")));',
              "const evgpu_module_desc description =",
              f"{{sizeof description, {len(kernels)}, kernels,",
              "nullptr, 0," if module.image is None else f"image, {len(module.image)},",
              f"{literal(module.opencl)}, signatures, {len(signatures)}, 0,",
              "&runtime};" if module.has_forms else "nullptr};"]
    return "\n".join(lines) + "\n"
