"""Peers in processes that are killed, stopped or forked, and strangers at a listener's port."""

import contextlib
import hashlib
import hmac
import os
import random
import re
import signal
import socket
import struct
import unittest
from pathlib import Path

from ends import (ECANCELED, EDEPEND, ENOTSUP, EPEER, FOREVER_MS, KEY, LONG, MIB, PATIENCE,
                  SANITIZER, SILENCE_MS, End, main, skip_all, until)

HELLO, PROOF, REFUSAL, ADDRESS, HEARTBEAT = 0x31677665, 1, 2, 3, 4
MAX_STRANGERS = 128
NOBODY = 65534


class Pairs:
    """Each of these runs through shared memory and over TCP."""

    def pair(self, silence_ms=FOREVER_MS):
        near, far = End(self, self.trusted, silence_ms), End(self, self.trusted)
        near.connect(far, far.listen())
        return near, far

    def start_against_a_stopped_peer(self, near, far):
        """Two sends whose fragments are under way, and two receives that wait."""
        far.tell(f"receive 2 {16 * MIB}", f"receive 3 {16 * MIB}")
        far.send_to(near, 0, 8)
        far.stop()
        near.tell(f"send 2 {16 * MIB}", f"send 3 {16 * MIB}", "receive 4 8", "receive 5 8")
        near.sync()

    def test_a_killed_peer_fails_every_step_once(self):
        near, far = self.pair()
        near.send_to(far, 1, 3 * MIB)
        self.start_against_a_stopped_peer(near, far)
        far.kill()
        near.loses_its_peer("has closed the connection", 2, 3, 4, 5)

    def test_a_stopped_peer_is_lost_and_keeps_no_cancel_waiting(self):
        near, far = self.pair(SILENCE_MS)
        self.start_against_a_stopped_peer(near, far)
        near.tell("cancel 2")
        near.hear("done-2", ECANCELED)
        self.assertEqual(near.said("lost"), [])
        near.hear("released-2")
        near.loses_its_peer("answered nothing for silence_ms", 3, 4, 5)
        far.process.send_signal(signal.SIGCONT)
        far.hear("done-2", words=f"{EDEPEND}|{EPEER}")
        far.hear("released-2")
        far.loses_its_peer("has given this end up as lost", 3)

    def test_freeing_the_handle_does_not_wait_for_a_stopped_peer(self):
        near, far = self.pair()
        self.start_against_a_stopped_peer(near, far)
        near.tell("renew")
        for tag in 2, 3, 4, 5:
            near.hear(f"done-{tag}", ECANCELED)
            near.hear(f"released-{tag}")

    def test_a_process_may_exit_as_soon_as_it_has_received(self):
        near, far = self.pair()
        far.tell("receive 0 8")
        near.tell("send 0 8")
        far.hear("done-0", 0)
        far.tell("exit")
        near.hear("done-0", 0)

    def test_ucx_opens_ports_only_on_a_trusted_network(self):
        near, far = self.pair()
        near.send_to(far, 1, 8)
        self.assertEqual(near.listening(), ["0100007F"] * self.trusted)
        self.assertEqual(far.listening(), ["0100007F"] * (1 + self.trusted))


class SharedMemory(Pairs, unittest.TestCase):
    trusted = False

    def test_the_environment_opens_no_port_either(self):
        near, far = (End(self, False, env={"UCX_TLS": "tcp"}) for _ in range(2))
        near.connect(far, far.listen())
        near.send_to(far, 1, 8)
        self.assertEqual(near.listening(), [])

    def test_all_shared_memory_is_mapped_before_any_transfer(self):
        """UCX finds it by the number of a descriptor, which may be another file's later on."""
        near, far = self.pair()

        def mapped(end):
            return set(re.findall(r"ucx_shm\w+", Path(f"/proc/{end.pid}/maps").read_text()))

        until(lambda: mapped(near) == mapped(far))
        before = mapped(near)
        near.send_to(far, 1, 9 * MIB)
        far.send_to(near, 2, 9 * MIB)
        self.assertEqual([mapped(near), mapped(far)], [before, before])
        self.assertGreaterEqual(len(before), 2)

    @unittest.skipUnless(os.geteuid() == 0, "only root can become another user")
    @unittest.skipIf(SANITIZER, "a sanitizer cannot inspect a process that has changed its user")
    def test_peers_are_the_same_user_s(self):
        root, nobody, other = (End(self, False) for _ in range(3))
        for end in nobody, other:
            end.tell(f"become {NOBODY}")
            end.hear("became", 0)
        for near, far in (root, nobody), (nobody, root):
            near.tell(f"connect {far.listen()}")
            near.hear("connected", EPEER, "this user's")
            far.sync()
            self.assertEqual(far.said("accepted"), [])
        other.connect(nobody, nobody.listen())
        other.send_to(nobody, 0, 8)

    @unittest.skipIf(SANITIZER, "it only waits")
    def test_one_whose_loop_is_busy_still_answers(self):
        near, far = self.pair(SILENCE_MS)
        far.tell("block")
        with socket.create_server(("127.0.0.1", 0)) as mute:  # which takes a whole silence to fail
            near.tell(f"connect 127.0.0.1:{mute.getsockname()[1]}")
            near.hear("connected", EPEER, "answered nothing")
        near.send_to(far, 1, 8)
        self.assertEqual(near.said("lost"), [])

    @unittest.skipIf(SANITIZER == "thread", "ThreadSanitizer lets a forked child start no thread")
    def test_a_child_has_peers_only_if_its_parent_had_none_at_the_fork(self):
        near, far = self.pair()
        near.tell("fork 127.0.0.1:0")
        near.hear("listening", ENOTSUP, "forked")
        near.send_to(far, 1, 8)
        near.tell("renew", "fork 127.0.0.1:0")
        near.hear("listening", 0)

    @unittest.skipIf(SANITIZER, "a sanitizer has handlers of its own")
    def test_signals_keep_their_handlers(self):
        near, _ = self.pair()
        caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{near.pid}/status").read_text())[1]
        self.assertEqual(int(caught, 16) % 2**31, 0)  # the C library has two of those above


class Tcp(Pairs, unittest.TestCase):
    trusted = True


def frame(kind, body=b""):
    return struct.pack("<II", kind, len(body)) + body


class Stranger(socket.socket):
    """Speaks the handshake, from its description."""

    hello = struct.pack("<II", 1, FOREVER_MS) + bytes(32)

    def __init__(self, address):
        super().__init__()
        self.settimeout(PATIENCE)
        self.connect(("127.0.0.1", int(address.rpartition(":")[2])))

    def frame(self):
        """None at the end."""
        with contextlib.suppress(ConnectionResetError):
            if header := self.recv(8, socket.MSG_WAITALL):
                kind, size = struct.unpack("<II", header)
                return kind, self.recv(size, socket.MSG_WAITALL) if size else b""
        return None

    def greet(self):
        self.sendall(frame(HELLO, self.hello))
        self.other_hello = self.frame()[1]

    def proof(self, listens, key=KEY):
        key = hashlib.blake2b(key.encode(), digest_size=32).digest()
        text = self.hello + self.other_hello + struct.pack("<I", listens)
        return hmac.digest(key, text, "sha512")[:32]

    def kinds_until_the_end(self):
        return [kind for kind, _ in iter(self.frame, None)]


class Strangers(unittest.TestCase):
    def setUp(self):
        self.far = End(self, True)
        self.address = self.far.listen()

    def stranger(self):
        return self.enterContext(Stranger(self.address))

    def still_serves(self):
        self.far.sync()
        self.assertEqual(self.far.said("accepted"), [])
        near = End(self, True)
        near.connect(self.far, self.address)
        near.send_to(self.far, 1, 8)

    def test_stray_bytes_and_false_sizes_are_cut_off(self):
        hello = frame(HELLO, Stranger.hello)
        for sent in (b"GET / HTTP/1.1\r\n\r\n", random.Random(1).randbytes(5000), bytes(8),
                     struct.pack("<II", HELLO, 2**32 - 1), frame(ADDRESS, b"x"), hello + hello,
                     hello + struct.pack("<II", PROOF, 2**31), hello + frame(HEARTBEAT)):
            stranger = self.stranger()
            stranger.sendall(sent)
            self.assertIn(stranger.kinds_until_the_end(), [[], [HELLO]])
        self.still_serves()

    def test_only_a_fresh_proof_of_the_key_gets_an_answer(self):
        first = self.stranger()
        first.greet()
        for forge in (lambda it: it.proof(0, "another"), lambda it: it.proof(1),
                      lambda it: first.proof(0)):
            stranger = self.stranger()
            stranger.greet()
            stranger.sendall(frame(PROOF, forge(stranger)))
            self.assertEqual(stranger.kinds_until_the_end(), [REFUSAL])
        self.assertEqual(self.far.listening(), ["0100007F"], "UCX has been started")
        self.still_serves()
        first.sendall(frame(PROOF, first.proof(0)))
        self.assertEqual(first.frame(), (PROOF, first.proof(1)))
        first.sendall(struct.pack("<II", ADDRESS, 2**31))
        self.far.hear("lost", EPEER, "does not speak")

    def test_a_flood_takes_few_descriptors_and_shuts_nobody_out(self):
        before = len(self.far.descriptors())
        flood = [self.stranger() for _ in range(3 * MAX_STRANGERS)]
        self.assertEqual(flood[0].kinds_until_the_end(), [HELLO])
        self.assertEqual(flood[-1].frame()[0], HELLO)
        self.assertLessEqual(len(self.far.descriptors()), before + MAX_STRANGERS + 1)
        self.still_serves()
        served = len(self.far.descriptors())
        for stranger in flood:
            stranger.close()
        until(lambda: len(self.far.descriptors()) < served - MAX_STRANGERS // 2)


if __name__ == "__main__":
    if SANITIZER == "thread" and not LONG:
        skip_all("under ThreadSanitizer, only in the long form")
    main()
