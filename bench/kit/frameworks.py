"""frameworks.py [--probe] plain|torch|cupy KERNELS: checks the Python package on $EVGPU_DEVICE,
alone or with that framework. KERNELS is bench.so. --probe only says why it cannot, if so."""

import asyncio
import importlib
import os
import sys
import threading
from typing import Any

import evgpu

SIZE = 256
NAP_MS = 100


def check(what: str, holds: object) -> None:
    print(f"{what}: {'yes' if holds else 'NO'}", flush=True)
    if not holds:
        sys.exit(1)


async def plain(device: evgpu.Device, kernels: evgpu.Module, _: Any) -> None:
    chain, taken = device.chain(), bytearray(4 * SIZE)
    x = chain.scratch(len(taken))
    chain.copy(x, b"\1" * len(taken))
    chain.launch(kernels["twice"], 1, SIZE, x)
    chain.copy(taken, x)
    await chain.submit()
    check("a chain gives its result", set(taken) == {2})
    gate = threading.Event()
    late, = await asyncio.gather(device.run(gate.wait, timeout=0.01), return_exceptions=True)
    gate.set()
    check("a timeout does not wait for a function", isinstance(late, TimeoutError))
    check("run() gives its result", await device.run(abs, -2) == 2)


async def shared(device: evgpu.Device, kernels: evgpu.Module, framework: Any, x: Any) -> None:
    """x is SIZE int32s of 3, which the framework's current stream may still be writing."""
    chain, buffer = device.chain(), device.buffer(4 * SIZE)
    chain.launch(kernels["twice"], 1, SIZE, x)
    chain.copy(buffer, x)
    await chain.submit()
    check("a kernel follows the framework's work, in place", set(x.tolist()) == {6})
    view = framework.from_dlpack(buffer).view(framework.int32)
    check("the framework sees a Buffer in place", set(view.tolist()) == {6})

    def add_one(stream: evgpu.Stream | None, each: evgpu.Buffer) -> None:
        view = framework.from_dlpack(each).view(framework.int32)
        view += 1

    chain = device.chain()
    chain.launch(kernels["nap"], 1, 1, NAP_MS)
    chain.launch(kernels["twice"], 1, SIZE, buffer)
    chain.enqueue(add_one, buffer)
    chain.launch(kernels["twice"], 1, SIZE, view)
    await chain.submit()
    check("an enqueue's work keeps its place among kernels", set(view.tolist()) == {26})


async def with_torch(device: evgpu.Device, kernels: evgpu.Module, torch: Any) -> None:
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()).to(device.name).eval()
    inputs = torch.randn(40, 64)

    def infer(stream: evgpu.Stream | None, rows: list[Any]) -> Any:
        with torch.inference_mode():
            return model(torch.stack(rows).to(device.name)).to("cpu", non_blocking=True)

    expected = model(inputs.to(device.name)).cpu()
    result = await device.run(infer, None, list(inputs))
    check("run() gives the model's result", torch.allclose(result, expected, atol=1e-4))
    rows = await asyncio.gather(*map(device.batcher(infer, max_items=16).add, inputs))
    check("so does a batcher", torch.allclose(torch.stack(rows), expected, atol=1e-4))
    x = torch.zeros(SIZE, dtype=torch.int32, device=device.name)
    if device.name == "cpu":
        await device.wait(torch.cpu.current_stream())
        return await shared(device, kernels, torch, x.fill_(3))
    await device.wait(torch.cuda.current_stream())
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for what in "stream", "event":
            torch.cuda._sleep(10**8)
            await device.wait(stream if what == "stream" else stream.record_event())
            check(f"the wait for a {what} lasts until it has ended", stream.query())
        torch.cuda._sleep(10**8)
        await shared(device, kernels, torch, x.fill_(3))


async def with_cupy(device: evgpu.Device, kernels: evgpu.Module, cupy: Any) -> None:
    big, x = cupy.ones((4096, 4096), cupy.float32), cupy.zeros(SIZE, cupy.int32)
    check("run() gives CuPy's result", (await device.run(cupy.sum, big[0])).item() == 4096)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for what in "stream", "event":
            cupy.sort(big)
            await device.wait(stream if what == "stream" else stream.record())
            check(f"the wait for a {what} lasts until it has ended", stream.done)
        cupy.sort(big)
        x.fill(3)
        await shared(device, kernels, cupy, x)


def find(name: str) -> Any:
    try:
        framework = None if name == "plain" else importlib.import_module(name)
    except (ImportError, OSError) as error:
        sys.exit(str(error).partition("\n")[0] or f"{name} cannot be imported")
    if framework and os.environ.get("EVGPU_DEVICE") != "cpu" and not framework.cuda.is_available():
        sys.exit(f"{name} sees no GPU")
    return framework


async def main(name: str, path: str) -> None:
    framework = find(name)
    async with evgpu.open() as device:
        print(f"{name} {(framework or evgpu).__version__} on {device.description}")
        checks = {"plain": plain, "torch": with_torch, "cupy": with_cupy}[name]
        await checks(device, await device.load(path), framework)


if __name__ == "__main__":
    if sys.argv[1] == "--probe":
        find(sys.argv[2])
    else:
        asyncio.run(main(*sys.argv[1:]))
