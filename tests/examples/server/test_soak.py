"""The soak: 400 requests on each device, or with EVGPU_TORTURE=1, 100,000 on the CPU and 20,000
on each of the others. EVGPU_TORTURE_SEED picks another schedule."""

import asyncio
import os
import unittest

import soak
from harness import ServerTest, on_every_device

SHARE = int(os.environ.get("EVGPU_TORTURE_PERCENT", 100)) / 100
# Less than a fifth is too short to meet every outcome, or for memory to level off.
LONG = os.environ.get("EVGPU_TORTURE") == "1" and SHARE >= 0.2
SEED = int(os.environ.get("EVGPU_TORTURE_SEED", 1))

# AddressSanitizer keeps 256 MiB of freed memory by default, which would look like growth.
os.environ["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=32"


@on_every_device
class Soak(ServerTest):
    def test_every_reply_is_right_and_nothing_piles_up(self):
        count = 400 if not LONG else int(SHARE * (100000 if self.device == "cpu" else 20000))
        server = self.start(**soak.OPTIONS)
        load = soak.Soak(server, SEED, shrink=1 if LONG else 2)
        server.wait_until_empty()
        before = load.sample().descriptors
        print(f"\nseed {SEED}, {count} requests", flush=True)
        asyncio.run(load.run(count))
        print(load.report(), flush=True)

        self.assertEqual(sum(load.outcomes.values()), count)
        self.assertGreater(load.outcomes[200], 0)
        server.wait_until_empty()
        after = load.sample().descriptors
        print(f"descriptors at rest: {before} before, {after} after", flush=True)
        self.assertLessEqual(after, before + 1)  # the connection that asked may still be open
        self.assertEqual(server.metric("evgpu_chains_ended_total"),
                         server.metric("evgpu_chains_submitted_total"))
        if LONG:
            self.assertEqual(set(load.outcomes), {200, 400, 413, 415, 503, 504, "left"})
            self.assertGreater(server.metric("evgpu_chains_ended_total", "cancelled"), 0)
            # Allocators keep and return tens of MiB as load swings, so compare with the peak.
            early = max(sample.resident for sample in load.samples[:len(load.samples) // 2])
            self.assertLess(load.by_quarter("resident")[-1], 1.05 * early)


if __name__ == "__main__":
    unittest.main()
