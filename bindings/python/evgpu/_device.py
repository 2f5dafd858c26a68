"""The calls of a device that block on a thread or ask the system: opening, closing, loading."""

import asyncio
import atexit
import contextlib
import ctypes
import fcntl
import os
import stat
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, Self

from . import _core, _cuda, _foreign, _kernels, _peering

# How long leaving waits for steps that have begun, when it is a cancel or an exit that leaves.
HURRIED_SECONDS = 1


class Descriptor:
    """evgpu's own duplicate, so that closing the file cannot send a copy to another one."""

    number = -1

    def __init__(self, original: int) -> None:
        self.number = os.dup(original)

    def __del__(self, close: Any = os.close) -> None:
        if self.number >= 0:
            close(self.number)


class Device(_core.Device):
    """A GPU, or the CPU in its place, bound to the loop that enters it. open() makes one."""

    __module__ = "evgpu"

    def __init__(self, name: str | None = None, **options: int) -> None:
        super().__init__(**options)
        if not isinstance(name, str | None):
            raise TypeError(f'a device\'s name is a str, such as "cuda:0", not {name!r}')
        self._asked = name
        self._entered = False
        self._fd = -1
        # evgpu orders the ranges of one descriptor, so those of one file share theirs.
        self._files: weakref.WeakValueDictionary[tuple[int, ...], Descriptor]
        self._files = weakref.WeakValueDictionary()
        devices.add(self)

    def __del__(self) -> None:
        self._close(None)

    def _open_blocking(self) -> None:
        self._open(self._asked)
        if self.name.startswith("cuda:"):
            self._cuda = _cuda.Gpu(int(self.name.removeprefix("cuda:")))
        elif self.name != "cpu":
            raise _core.Error(f"the Python package runs on CUDA and the CPU, not on {self.name}")

    def _abandon(self, opening: asyncio.Future[None]) -> None:
        if not opening.cancelled():
            opening.exception()
        self._close(None)

    async def __aenter__(self) -> Self:
        if self._entered:
            raise RuntimeError("a device is entered only once; evgpu.open() makes another")
        self._entered = True
        loop = asyncio.get_running_loop()
        opening = loop.run_in_executor(None, self._open_blocking)
        try:
            await asyncio.shield(opening)
            self._fd = self._start(loop, ctypes.addressof(self._cuda.around) if self._cuda else 0)
            loop.add_reader(self._fd, self._dispatch)
        except BaseException:
            opening.add_done_callback(self._abandon)
            raise
        return self

    def _leave(self, on_closed: Callable[[], None] | None = None) -> bool:
        try:
            self._check()
        except _core.Closed:
            return False  # A forked child shares the loop's epoll, and must not change it.
        self._loop.remove_reader(self._fd)
        self._close(on_closed)
        return True

    def _soon(self, callback: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(callback)

    async def __aexit__(self, *exception: object) -> None:
        if exception and exception[0] is GeneratorExit:
            return self._soon(self._leave)  # It was dropped, on any thread, and cannot await.
        closed = asyncio.Event()
        if not self._leave(lambda: self._soon(closed.set)):
            return
        hurried = len(exception) > 1 and not isinstance(exception[1], Exception | None)
        timer = self._loop.call_later(HURRIED_SECONDS, closed.set) if hurried else None
        try:
            await closed.wait()
        finally:
            if timer:
                timer.cancel()

    async def load(self, path: str | os.PathLike[str], *, options: Sequence[str] = (),
                   kernels: Iterable[str] = ()) -> _core.Module:
        """A .cu file, which is compiled once and cached in $XDG_CACHE_HOME/evgpu by its content and
        its headers'; PTX, a cubin or a fatbin; or a shared library of what evgpu-compile has made.
        Error has the compiler's message.

        options are for evgpu-compile. kernels names those of a fatbin that is compressed."""
        self._check()
        if isinstance(options, str) or isinstance(kernels, str):
            raise TypeError("options and kernels are lists of strings")
        path = os.path.abspath(os.fsdecode(path))
        source = await asyncio.to_thread(_kernels.prepare, path, list(options), list(kernels),
                                         bool(self._cuda))
        try:
            return await self._load(*source)
        except ValueError as refusal:
            raise _core.Error(f"{path}: {refusal}") from None

    async def stream(self, borrow: _foreign.Waitable = None, *, priority: int = 0) -> _core.Stream:
        """For chain(stream=...): a new stream, more urgent if priority is above 0, or another
        library's. On CUDA either is kept until the device closes."""
        self._check()
        if borrow is None:
            handle = await asyncio.to_thread(self._cuda.new_stream, priority) if self._cuda else 0
            return self._stream(handle, priority)
        handle, is_stream = _foreign.waitable(borrow)
        if not is_stream or not self._cuda:
            raise ValueError(f"{self.name} cannot borrow {borrow!r}: that takes CUDA and a stream")
        stream = self._stream(handle, 0)
        self._cuda.borrowed.append(borrow)
        return stream

    async def listen(self, address: str, accepted: Callable[[_core.Peer], object], *,
                     key: str | None = None, trusted_network: bool = False,
                     silence: float = 10) -> _core.Listener:
        """address is "host:port", where port 0 takes a free one. accepted(peer) runs on the loop
        for each that connects with the same key, and has to keep it. Peers are this user's
        processes on this machine, unless the network is trusted. One that answers nothing for
        silence seconds is lost."""
        self._check()
        return self._listen(await _peering.calls(), await _peering.numeric(address), key,
                            trusted_network, silence, accepted)

    async def connect(self, address: str, *, key: str | None = None, trusted_network: bool = False,
                      silence: float = 10, timeout: float | None = None) -> _core.Peer:
        """To a listener with the same key and trusted_network, or else raises PeerLost."""
        self._check()
        return await self._connect(await _peering.calls(), address, key, trusted_network, silence,
                                   timeout)

    def file(self, file: IO[bytes] | int, *, offset: int = 0,
             nbytes: int | None = None) -> _core.Buffer:
        """A range of an open, seekable file, for copies: by default, from offset to its end. A copy
        to it may lengthen the file. It is read-only if the file is, and outlasts file.close()."""
        self._check()
        if not isinstance(file, int):
            if not hasattr(file, "fileno"):
                raise TypeError(f'file() takes an open file, as of open(path, "rb"), not {file!r}')
            file.flush()
        number = file if isinstance(file, int) else file.fileno()
        status, flags = os.fstat(number), fcntl.fcntl(number, fcntl.F_GETFL)
        if nbytes is None and not stat.S_ISREG(status.st_mode):
            raise ValueError("only a regular file has a size: pass nbytes")
        if nbytes is None and offset > status.st_size:
            raise ValueError(f"offset is {offset}, in a file of {status.st_size} bytes")
        key = status.st_dev, status.st_ino, flags
        own = self._files.get(key) or self._files.setdefault(key, Descriptor(number))
        return self._file(own, own.number, flags & os.O_ACCMODE == os.O_RDONLY, offset,
                          status.st_size - offset if nbytes is None else nbytes)


def open(name: str | None = None, **options: int) -> Device:
    """name is "cuda:0", "cuda" or "cpu". None takes $EVGPU_DEVICE, else the first GPU, else the
    CPU. options are the fields of evgpu_opts and evgpu_device_opts.

    Entering it opens the device off the loop. Leaving fails what is pending with Closed, awaits
    steps that have begun, and closes."""
    return Device(name, **options)


def after_fork() -> None:
    _core._after_fork()
    for device in list(devices):
        device._disown()


devices: weakref.WeakSet[Device] = weakref.WeakSet()
os.register_at_fork(after_in_child=after_fork)
atexit.register(_core._at_exit)
