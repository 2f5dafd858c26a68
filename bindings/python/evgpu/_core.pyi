"""The part of the package that is written in C.

Everything is called on the thread of the loop that opened the device, or raises RuntimeError. An
object may be dropped on any thread, at any time, which cancels nothing.

A future ends with its chain. Cancelling it, or the task that awaits it, cancels the chain by the
loop's next turn. Steps that have begun go on, so what the chain uses stays alive, and may still be
written, until the device has let go of it. A timeout is in seconds, and raises TimeoutError on time
even while a function of the caller's runs. An exception in such a function fails its chain, and is
raised by the future. A refusal raises from the call itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar, final

from ._cuda import Gpu
from ._foreign import Array, Waitable

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

__version__: str
# Values for the options of open().
NO_RESERVE: int
WAIT_ADAPTIVE: int
WAIT_SLEEP: int
WAIT_SPIN: int

class Error(Exception):
    """Its message is evgpu's sentence. A bad argument is a ValueError or a TypeError instead."""

    status: int

class Overloaded(Error):
    """EVGPU_EAGAIN: a limit is reached for now."""

class Spoiled(Error):
    """EVGPU_EDEPEND: an input was to be written by a step that did not succeed."""

class DeviceLost(Error):
    """EVGPU_ELOST: the device has faulted."""

class PeerLost(Error):
    """EVGPU_EPEER: a peer cannot be reached, has gone, or refused the key."""

class Closed(Error):
    """EVGPU_ECLOSED: after closing, and in a forked child."""

def device_count(kind: str = "cuda") -> int:
    """Blocks, and starts the driver, which a child forked later then cannot use. Any thread."""

# How a step uses an array. A bare one is read if the kernel's parameter is const, and else both.
def read(array: Array, /) -> Array: ...
def write(array: Array, /) -> Array: ...
def hidden(array: Array, /) -> Array:
    """Ordered and held, but not passed: for what a step reaches in some other way."""

def address(buffer: Buffer, /) -> Array:
    """Passes a partitioned Buffer and orders nothing. Declare its parts as hidden()."""

@final
class Stream:
    @property
    def handle(self) -> int:
        """A CUstream; 0 on the CPU device."""
    def __cuda_stream__(self) -> tuple[int, int]: ...

@final
class Buffer:
    """Has __dlpack__, and on the host the buffer protocol: flat uint8, on any thread. They wait for
    no chain, and what they export keeps the memory, even after closing. Outside a step's function,
    a device buffer is a BufferError until a chain that uses it, or each part of it, has succeeded."""

    @property
    def nbytes(self) -> int: ...
    @property
    def busy(self) -> bool:
        """An unfinished step uses it."""
    @property
    def spoiled(self) -> bool:
        """It is not busy, and a step that was to write it did not succeed."""
    def __getitem__(self, bytes: slice, /) -> Buffer:
        """A range of it. That is ordered and spoiled as all of it is, or as the parts it touches."""
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def mark_valid(self) -> None:
        """The caller has refilled a spoiled buffer itself."""
    def partition(self, part_bytes: int, /) -> None:
        """From now on each part is ordered and spoiled by itself."""
    def group(self) -> Group:
        """An empty set of its parts."""
    def freeze(self) -> None:
        """Makes a shareable buffer read-only for good, for Device.share()."""

@final
class Group:
    """As a step's argument it is hidden, and reads the parts that it has at the chain's submit."""

    @property
    def busy(self) -> bool: ...
    @property
    def spoiled(self) -> bool: ...
    def add(self, parts: Buffer, /) -> None:
        """Takes a slice of the partitioned Buffer."""
    def remove(self, parts: Buffer, /) -> None: ...
    def mark_valid(self) -> None: ...

@final
class Kernel: ...

@final
class Module:
    def __getitem__(self, name: str, /) -> Kernel: ...  # or KeyError
    def variable(self, name: str, /) -> Buffer:
        """A __device__ or __constant__ variable, on CUDA. A launch that uses it declares it hidden().
        The first call for a name asks the driver on the loop, so make it just after load()."""

@final
class Graph: ...

@final
class Listener:
    """It listens until it is closed or dropped. Its peers live on."""

    @property
    def address(self) -> str:
        """With its real port."""
    def close(self) -> None: ...

class Peer:
    """One end of a connection. Dropping it closes it, once no chain uses it."""

    def on_lost(self, callback: Callable[[PeerLost], object], /) -> None:
        """Called once if the other end is or gets lost, or closes; never after close()."""
    def close(self) -> None:
        """Its unfinished steps, and the other end's, fail with PeerLost."""

class Chain:
    @property
    def seconds(self) -> float | None:
        """With measure=True, once it has succeeded: how long its steps ran on streams."""
    def scratch(self, nbytes: int, *, host: bool = False, cleared: bool = True) -> Buffer:
        """It is valid for as long as the caller holds it. A graph's is as if new in each run."""
    def copy(self, dst: Array, src: Array) -> None: ...
    def copy_list(self, dst: Array, src: Array, spans: Iterable[Sequence[int]]) -> None:
        """Each span is an offset in dst, an offset in src and a size, in bytes. For thousands, a
        NumPy array of such rows is quickest."""
    def send(
        self, peer: Peer, tag: int, src: Array, extents: Iterable[Sequence[int]] | None = None
    ) -> None:
        """It meets the other end's receive with the same tag, which is used once. Each extent is an
        offset and a size, in bytes. If either step fails, so does the other, with Spoiled."""
    def receive(
        self, peer: Peer, tag: int, dst: Array, extents: Iterable[Sequence[int]] | None = None
    ) -> None: ...
    def copy_2d(
        self, dst: Array, dst_pitch: int, src: Array, src_pitch: int, row_bytes: int, rows: int
    ) -> None: ...
    def fill(self, dst: Array, byte: int) -> None: ...
    def discard(self, parts: Buffer) -> None:
        """Whole parts of a partitioned Buffer become as if new. Any other is filled with zeros."""
    def launch(
        self,
        kernel: Kernel,
        blocks: int | tuple[int, ...],
        threads: int | tuple[int, ...],
        /,
        *args: Array | int | float | None,
        shared_bytes: int = 0,
        cluster: int | tuple[int, ...] | None = None,
        cooperative: bool = False,
        early: bool = False,
    ) -> None:
        """A number becomes the parameter's own type, or raises if it does not fit. Where the module
        does not tell the type, only a NumPy scalar is taken. A struct is given as its bytes, and
        None is a null pointer. The CPU device takes any host array; on a GPU, one that is not pinned
        is a ValueError."""
    def launch_graph(self, graph: Graph, /, *args: Array) -> None:
        """args are hidden, and for this run only."""
    def offload(self, function: Callable[..., object], /, *args: Array) -> None:
        """Calls function(*args) on a worker, with the arrays as given, less read() and write()."""
    def call(self, function: Callable[..., object], /, *args: Array) -> None:
        """The same on the loop."""
    def call_async(self, function: Callable[..., Awaitable[object]], /, *args: Array) -> None:
        """Awaits function(*args) in a task, which is cancelled with the chain."""
    def enqueue(self, function: Callable[..., object], /, *args: Array) -> None:
        """Calls function(stream, *args) off the loop, one at a time on a device. It queues its work
        on stream, which is meanwhile the current one of PyTorch and CuPy, if they are imported. It
        may block, as .cpu() does. On the CPU device stream is None, and it does the work."""
    def wait(self, what: Waitable) -> None: ...
    def notify(self) -> asyncio.Future[None]:
        """Ends with the steps so far, and holds up none. Cancelling it cancels nothing."""
    def submit(self, *, timeout: float | None = None) -> asyncio.Future[None]:
        """After this, any call on the chain is a RuntimeError."""
    def graph(self) -> Graph:
        """In place of submit(), for a chain from Device.record()."""

@final
class Batch(Generic[_Item]):
    @property
    def items(self) -> list[_Item]: ...
    @property
    def key(self) -> int: ...
    @property
    def cost(self) -> int: ...
    @property
    def slot(self) -> int:
        """The last batch that had it has ended, so buffers and graphs can be kept by slot."""
    def keep(self, index: int, cost: int = 1) -> None:
        """The item needs another batch after this one. Its future ends with its last."""

@final
class Batcher(Generic[_Item, _Result]):
    def add(
        self,
        item: _Item,
        *,
        timeout: float | None = None,
        priority: int = 0,
        key: int = 0,
        cost: int = 1,
    ) -> asyncio.Future[_Result]: ...
    def pause(self, future: asyncio.Future[_Result], paused: bool = True) -> bool:
        """A paused item keeps its place and its timeout, and is in no new batch. False if the future
        is not that of a pending item."""
    def stats(self) -> dict[str, int]: ...  # evgpu_batcher_stats, by field

class Device:
    def __init__(self, **options: int) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str:
        """Its model, and why there is no GPU."""
    def buffer(
        self,
        nbytes: int,
        *,
        host: bool = False,
        cleared: bool = True,
        shareable: bool = False,
        label: str | None = None,
    ) -> Buffer:
        """Zeros, on the device or pinned on the host. With cleared=False it may hold any earlier
        buffer's bytes."""
    def wrap(self, array: Array, *, pinned: bool = False) -> Buffer:
        """An array as a Buffer, to slice or partition it, or to say that it is pinned. Steps then
        wait for none of its framework's work."""
    def share(self, frozen: Buffer, /) -> Buffer:
        """A frozen Buffer of another loop's device, on this one, with no copy."""
    def chain(
        self,
        *,
        priority: int = 0,
        label: str | None = None,
        stream: Stream | None = None,
        after_all: bool = False,
        before_all: bool = False,
        measure: bool = False,
    ) -> Chain: ...
    def record(self, *, label: str | None = None) -> Chain:
        """A chain that ends in graph(). It takes launches, enqueues, and copies and fills within the
        device's memory, and waits for none of a framework's work."""
    def wait(self, what: Waitable, *, timeout: float | None = None) -> asyncio.Future[None]:
        """For at least what has been queued so far. None is no work, on the CPU device too."""
    def run(
        self, function: Callable[..., _Result], /, *args: object, timeout: float | None = None
    ) -> asyncio.Future[_Result]:
        """In place of asyncio.to_thread(): function(*args) runs as in Chain.enqueue(), and its
        result is handed out once the work that it queued has ended. args are held until then, and
        not ordered. All calls use one stream, and each waits there for the default stream first."""
    def batcher(
        self,
        function: Callable[[Stream | None, list[_Item]], Sequence[_Result]],
        *,
        max_items: int = 32,
        max_queued: int = 1024,
        max_cost: int | None = None,
        slots: int = 2,  # batches in flight. For a function that blocks, 1 gives fuller ones
        delay: float = 0,
    ) -> Batcher[_Item, _Result]:
        """function runs as in run(), and gives one result for each item, or all get ValueError.
        A result that is an Exception is raised, for its item alone."""
    def chain_batcher(
        self,
        build: Callable[[Batch[_Item]], Chain],
        *,
        max_items: int = 32,
        max_queued: int = 1024,
        max_cost: int | None = None,
        slots: int = 2,
        delay: float = 0,
    ) -> Batcher[_Item, None]:
        """build runs on the loop, and returns a chain for the batcher to submit."""
    def idle(self, *, timeout: float | None = None) -> asyncio.Future[None]:
        """Ends when nothing else is pending, and the device has let go of cancelled chains."""
    def when_room(
        self,
        function: Callable[[], _Result],
        *,
        device_bytes: int = 0,
        host_bytes: int = 0,
        timeout: float | None = None,
    ) -> asyncio.Future[_Result]:
        """Calls function on the loop when such buffers and one more chain fit the limits."""
    def on_lost(self, callback: Callable[[DeviceLost], object], /) -> None:
        """Called once if the device is or gets lost, even while it is idle."""
    def stats(self) -> dict[str, int]: ...  # evgpu_device_stats, by field

    _cuda: Gpu | None
    _loop: asyncio.AbstractEventLoop
    def _open(self, name: str | None, /) -> None: ...
    def _start(self, loop: asyncio.AbstractEventLoop, around: int, /) -> int: ...
    def _check(self) -> None: ...
    def _dispatch(self) -> None: ...
    def _close(self, on_closed: Callable[[], None] | None, /) -> None: ...
    def _disown(self) -> None: ...
    def _stream(self, handle: int, priority: int, /) -> Stream: ...
    def _listen(
        self, calls: object, address: str, key: str | None, trusted_network: bool, silence: float,
        accepted: Callable[[Peer], object], /
    ) -> Listener: ...
    def _connect(
        self, calls: object, address: str, key: str | None, trusted_network: bool, silence: float,
        timeout: float | None, /
    ) -> asyncio.Future[Peer]: ...
    def _file(
        self, owner: object, fd: int, readonly: bool, offset: int, nbytes: int, /
    ) -> Buffer: ...
    def _load(self, *source: object) -> asyncio.Future[Module]: ...

_EDRIVER: int

def _at_exit() -> None: ...
def _after_fork() -> None: ...
