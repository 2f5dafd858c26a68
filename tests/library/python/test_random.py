"""Seeded random programs of cancels, timeouts, exceptions, drops and collections on other threads,
forks, and closing or exiting with work in flight. A seed fixes the program, but not the timing.

Each chain adds 1 to a counter and reads it back. So a chain that succeeds has to see exactly the
chains before it on that counter, whatever became of the others."""

import asyncio
import collections
import concurrent.futures
import gc
import importlib.util
import os
import random
import subprocess
import sys
import threading
import unittest
import warnings
import weakref

import numpy as np

import evgpu
from harness import DEVICES, HAS_CUDA, KERNELS, PATIENCE, TORTURE, Thing, main, standin, until

SEED = int(os.environ.get("EVGPU_TORTURE_SEED", 1))
EPISODES = max(4, 2 * int(os.environ.get("EVGPU_TORTURE_PERCENT", 100)) * TORTURE)
MOVES = 400
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)


class Planted(Exception):
    pass


class Episode:
    def __init__(self, seed, other_thread):
        self.dice, self.other_thread = random.Random(seed), other_thread
        self.made, self.kept, self.futures, self.problems = [], [], [], []
        self.outcomes = collections.Counter()

    def chance(self, probability):
        return self.dice.random() < probability

    def track(self, thing):
        self.made.append(weakref.ref(thing))
        return thing

    def timeout(self):
        return self.dice.choice([None, None, None, 0, 1e-5, 1e-3, 60])

    def function(self, result=None):
        """It may raise, collect, drop what the loop has kept, and give up the GIL."""
        fails, collects, drops, yields = map(self.chance, (0.08, 0.02, 0.1, 0.3))

        def function(*args):
            if drops:
                del self.kept[:2]
            if collects:
                gc.collect(0)
            if yields:
                os.sched_yield()
            if fails:
                raise Planted(args)
            return result(*args) if result else None

        return self.track(function)

    def watch(self, future, check=lambda result: True):
        def done(future):
            error = asyncio.CancelledError() if future.cancelled() else future.exception()
            self.outcomes[type(error).__name__] += 1
            if not isinstance(error, (asyncio.CancelledError, TimeoutError, Planted, evgpu.Spoiled,
                                      evgpu.Overloaded, evgpu.Closed)):
                if error or not check(future.result()):
                    self.problems.append(repr(error or check))

        future.add_done_callback(done)
        self.futures.append(future)

    def add_function(self, chain, arrays):
        step = self.dice.choice(["offload", "enqueue", "call", "call_async"])
        function = self.function()

        async def in_task(*args):
            await asyncio.sleep(0)
            function(*args)

        getattr(chain, step)(in_task if step == "call_async" else function, *arrays)

    def build(self, counter, out, resets):
        chain = self.device.chain(priority=self.dice.randint(-1, 1))
        if resets:
            chain.fill(counter, 0)
        if self.chance(0.4):
            self.add_function(chain, [evgpu.read(counter), self.track(np.zeros(3))])
        if self.chance(0.3):
            chain.launch_graph(self.graphs[counter])
        else:
            chain.launch(self.kernels["add"], 1, 1, counter, counter, 1)
        scratch = chain.scratch(4, host=self.chance(0.5))
        chain.copy(scratch, counter)
        if self.chance(0.3):
            self.add_function(chain, [scratch])
        if self.chance(0.1):
            chain.notify()
        chain.copy(out, scratch)
        self.kept += [scratch, chain]
        return chain

    def move_chain(self):
        counter, resets = self.dice.choice(list(self.counts)), self.chance(0.4)
        out = self.track(np.zeros(1, np.uint32) if self.chance(0.7) else
                         np.frombuffer(self.device.buffer(4, host=True), np.uint32))
        future = self.build(counter, out, resets).submit(timeout=self.timeout())
        count = self.counts[counter] = 1 if resets else self.counts[counter] + 1
        self.watch(future, lambda _: out[0] == count)

    def move_abandon(self):
        chain = self.device.chain()
        chain.offload(self.track(lambda *_: chain), chain.scratch(9), self.track(np.zeros(3)))
        self.kept.append(chain)

    def move_run(self):
        thing = self.track(Thing())
        self.watch(self.device.run(self.function(lambda each: each), thing, timeout=self.timeout()),
                   lambda result: result is thing)

    def move_item(self):
        if self.chance(0.1):
            self.kept.append(self.batcher)
            self.batcher = self.new_batcher()
        thing = self.track(Thing())
        self.watch(self.batcher.add(thing, timeout=self.timeout(), key=self.dice.randrange(2)),
                   lambda result: result is thing or (result is None and thing.built))

    def new_batcher(self):
        def build(batch, function=self.function()):
            chain = self.device.chain()
            for index, item in enumerate(batch.items):
                if not hasattr(item, "built"):
                    item.built = True
                    batch.keep(index)
            chain.offload(function, chain.scratch(4))
            return chain

        if self.chance(0.5):
            return self.device.chain_batcher(build, max_items=3, max_queued=8)
        return self.device.batcher(self.function(lambda _, items: items), max_items=3, max_queued=8)

    def move_export(self):
        try:
            self.kept.append(self.dice.choice(list(self.counts)).__dlpack__())
        except BufferError:
            pass

    def move_cancel(self):
        self.futures = self.futures[-12:]
        if self.futures:
            self.dice.choice(self.futures).cancel()

    def move_drop(self):
        self.other_thread.submit(lambda kept: (kept.clear(), gc.collect(1)), self.kept)
        self.kept = []

    def move_fork(self):
        if child := os.fork():
            status = os.waitpid(child, 0)[1]
            self.problems += [f"a child ended with {status}"] * (status != 0)
            return
        status = 1
        try:
            self.kept.clear()
            self.device.chain()
        except evgpu.Closed:
            status = not all(each.done() for each in self.futures)
        finally:
            os._exit(status)

    async def play(self, device, moves):
        asyncio.get_running_loop().set_exception_handler(lambda _, what: self.problems.append(what))
        self.device, self.kernels = device, await device.load(KERNELS)
        self.batcher, self.counts = self.new_batcher(), {device.buffer(4): 0 for _ in range(3)}
        self.graphs = {}
        for counter in self.counts:
            recording = device.record()
            recording.launch(self.kernels["add"], 1, 1, counter, counter, 1)
            self.graphs[counter] = recording.graph()
        weights = {self.move_chain: 40, self.move_run: 10, self.move_item: 20, self.move_cancel: 10,
                   self.move_abandon: 3, self.move_export: 2, self.move_drop: 3,
                   # A child can inherit a held lock of a sanitizer's allocator.
                   self.move_fork: 0 if os.environ.get("SANITIZER") else 0.3}
        for move in self.dice.choices(list(weights), list(weights.values()), k=moves):
            try:
                move()
            except evgpu.Overloaded:
                self.outcomes["refused"] += 1
            if self.chance(0.3):
                await asyncio.sleep(0)
            if self.chance(0.08):
                await device.idle()

    async def run(self, name):
        async with evgpu.open(name, max_chains=self.dice.choice([6, 1000]),
                              wait=self.dice.randrange(2)) as device:
            await self.play(device, MOVES)
            self.move_drop()
        await asyncio.sleep(0)
        self.problems += [each for each in self.futures if not each.done()]


def resources():
    gc.collect()
    own = collections.Counter(type(each).__name__ for each in gc.get_objects()
                              if str(type(each).__module__).startswith("evgpu"))
    return own, standin().count(b"live") if HAS_CUDA else 0


class Random(unittest.TestCase):
    def test_programs_on_asyncio(self):
        self.keep_order_and_leave_nothing(SEED * 10000, None)

    def test_programs_on_uvloop(self):
        if not importlib.util.find_spec("uvloop"):
            self.skipTest("uvloop is not installed")
        self.keep_order_and_leave_nothing(SEED * 10000 + 5000,
                                          importlib.import_module("uvloop").new_event_loop)

    def keep_order_and_leave_nothing(self, first, factory):
        outcomes, problems, clean = collections.Counter(), [], resources()
        sys.unraisablehook = problems.append
        for seed in range(first, first + EPISODES):
            with concurrent.futures.ThreadPoolExecutor(1) as other_thread:
                episode = Episode(seed, other_thread)
                with asyncio.Runner(loop_factory=factory) as runner:
                    name = DEVICES[seed % len(DEVICES)]
                    runner.run(asyncio.wait_for(episode.run(name), PATIENCE))
            self.assertEqual(episode.problems + problems, [], f"episode {seed}")
            outcomes += episode.outcomes
            made = episode.made
            del episode, runner
            # An export may have put off the closing, which then has a thread of its own.
            asyncio.run(asyncio.wait_for(until(lambda: resources() == clean), PATIENCE))
            self.assertEqual([each() for each in made if each() is not None], [], f"episode {seed}")
        print(dict(outcomes))
        self.assertLessEqual({"NoneType", "CancelledError", "TimeoutError", "Planted", "Spoiled",
                              "refused"}, set(outcomes))

    def test_exit_in_the_middle_of_a_program(self):
        env = {**os.environ, "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":detect_leaks=0",
               "TSAN_OPTIONS": os.environ["TSAN_OPTIONS"] + ":report_thread_leaks=0"}
        for seed in range(SEED * 1000, SEED * 1000 + max(2, EPISODES // 10)):
            result = subprocess.run([sys.executable, __file__, "exit", str(seed)], env=env,
                                    capture_output=True, timeout=PATIENCE, check=False)
            self.assertEqual((result.returncode, result.stderr.decode()), (0, ""), f"seed {seed}")


async def exit_in_flight(seed):
    class Daemon:
        def submit(self, function, *args):
            threading.Thread(target=function, args=args, daemon=True).start()

    episode = Episode(seed, Daemon())
    await episode.play(await evgpu.open(DEVICES[seed % len(DEVICES)]).__aenter__(), MOVES // 4)
    for _ in range(30):
        episode.move_chain()
        episode.move_run()
    episode.kept.append(episode)
    return episode


if __name__ == "__main__":
    if sys.argv[1:2] == ["exit"]:
        left = asyncio.run(exit_in_flight(int(sys.argv[2])))
    else:
        main()
