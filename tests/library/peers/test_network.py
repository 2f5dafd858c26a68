"""Peers on two hosts, which are network namespaces inside one that this test makes for itself.

Few kernels have netem, so the cable that delays, drops and cuts is a thread between two tunnels."""

import collections
import fcntl
import os
import random
import select
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
import unittest
from pathlib import Path

from ends import (ECANCELED, EDEPEND, EINVAL, EPEER, FOREVER_MS, LONG, MIB, SANITIZER, SILENCE_MS,
                  End, main, skip_all, until)

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
# UCX finds interfaces in /sys, which shows the namespace of whoever mounted it.
NEW_HOST = ["unshare", "--net", "--mount", "sh", "-ec",
            'mount -t sysfs none /sys; ip link set lo up; exec "$@"', "sh"]
NEAR, FAR = "10.0.0.1", "10.0.0.2"


def ip(commands, on=None):
    enter = ["nsenter", f"--net=/proc/{on.pid}/ns/net"] if on else []
    subprocess.run([*enter, "ip", "-batch", "-"], input=commands, text=True, check=True)


class Cable(threading.Thread):
    def __init__(self, case, near, far, delay):
        super().__init__()
        self.delay, self.loss, self.carried, self.ends = delay, 0.0, 0, []
        self.cut_at = None  # bytes; from then on, it carries nothing
        self.passes = lambda packet: True
        for host, address in (near, NEAR), (far, FAR):
            try:
                self.ends.append(os.open("/dev/net/tun", os.O_RDWR | os.O_CLOEXEC))
                case.addCleanup(os.close, self.ends[-1])
                fcntl.ioctl(self.ends[-1], TUNSETIFF,
                            struct.pack("16sH22x", b"cable", IFF_TUN | IFF_NO_PI))
            except OSError as error:
                case.skipTest(f"cannot make a tunnel: {error}")
            ip(f"link set cable netns {host.pid}")
            ip(f"address add {address}/24 dev cable\nlink set cable mtu 32000 up", on=host)
        self.stop = os.eventfd(0)
        case.addCleanup(os.close, self.stop)
        case.addCleanup(self.join)
        case.addCleanup(os.eventfd_write, self.stop, 1)
        self.start()

    def is_cut(self):
        return self.cut_at is not None and self.carried >= self.cut_at

    def run(self):
        under_way, dice = collections.deque(), random.Random(1)
        while True:
            wait = max(0, under_way[0][0] - time.monotonic()) if under_way else None
            for fd in select.select([*self.ends, self.stop], [], [], wait)[0]:
                if fd == self.stop:
                    return
                packet = os.read(fd, 65536)
                if not self.is_cut() and dice.random() >= self.loss and self.passes(packet):
                    self.carried += len(packet)
                    other = self.ends[fd == self.ends[0]]
                    under_way.append((time.monotonic() + self.delay, other, packet))
            while under_way and under_way[0][0] <= time.monotonic():
                os.write(*under_way.popleft()[1:])


def as_the_kernel_writes(address):
    packed = socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)
    return "".join(f"{word:08X}" for word, in struct.iter_unpack("=I", packed))


class Network(unittest.TestCase):
    def hosts(self, silence_ms=FOREVER_MS, trusted=True):
        return [End(self, trusted, silence_ms, prefix=NEW_HOST) for _ in range(2)]

    def join(self, near, far, name, near_address, far_address):
        ip(f"link add name {name} netns {near.pid} type veth peer name {name} netns {far.pid}")
        for host, address in (near, near_address), (far, far_address):
            suffix = "/64 nodad" if ":" in address else "/24"
            ip(f"address add dev {name} {address}{suffix}\nlink set {name} up", on=host)
        for host in near, far:
            state = Path(f"/proc/{host.pid}/root/sys/class/net/{name}/operstate")
            until(lambda: state.read_text() == "up\n")

    def cabled(self, delay, silence_ms=FOREVER_MS):
        near, far = self.hosts(silence_ms)
        cable = Cable(self, near, far, delay)
        near.connect(far, far.listen(f"{FAR}:0"))
        return near, far, cable

    def test_ucx_keeps_to_the_connection_s_interface(self):
        near, far = self.hosts()
        self.join(near, far, "first", NEAR, FAR)
        self.join(near, far, "second", "10.0.1.1", "10.0.1.2")
        port = far.listen("0.0.0.0:0").rpartition(":")[2]
        near.connect(far, f"10.0.1.2:{port}")
        near.send_to(far, 1, 5 * MIB)
        self.assertEqual(near.listening(), [as_the_kernel_writes("10.0.1.1")])
        self.assertEqual(far.listening(), ["00000000", as_the_kernel_writes("10.0.1.2")])
        near.connect(far, f"{FAR}:{port}")
        far.send_to(near, 2, 8)

    @unittest.skipUnless(os.path.exists("/proc/net/if_inet6"), "this machine has no IPv6")
    def test_ipv6(self):
        near, far = self.hosts()
        self.join(near, far, "first", "fd00::1", "fd00::2")
        near.connect(far, far.listen("[fd00::2]:0"))
        near.send_to(far, 1, MIB)

    def test_other_machines_take_trust(self):
        near, far = self.hosts(trusted=False)
        self.join(near, far, "first", NEAR, FAR)
        for address in f"{FAR}:0", "0.0.0.0:0":
            far.tell(f"listen {address}")
            far.hear("listening", EINVAL, "not a loopback address.*trusted_network")
        near.tell(f"connect {FAR}:7000")
        near.hear("connected", EINVAL, "not a loopback address")

    def test_with_delay_a_cancel_stops_a_transfer_and_a_free_fails_no_send(self):
        near, far, cable = self.cabled(delay=0.01)
        far.tell(f"receive 1 {64 * MIB}")
        near.tell(f"send 1 {64 * MIB}")
        until(lambda: cable.carried > MIB)
        near.tell("cancel 1")
        near.hear("done-1", ECANCELED)
        far.hear("done-1", EDEPEND, "cancelled")
        far.tell(f"receive 2 {MIB}")
        near.tell(f"send 2 {MIB}")
        far.hear("done-2", 0)
        far.tell("free")
        near.hear("done-2", 0)
        near.hear("lost", EPEER, "has freed its end")
        self.assertLess(cable.carried, 32 * MIB)

    def test_a_partition_fails_every_step_at_both_ends(self):
        near, far, cable = self.cabled(delay=0.001, silence_ms=SILENCE_MS)
        cable.cut_at = 2 * MIB
        near.tell(f"send 1 {8 * MIB}", f"receive 2 {8 * MIB}", "send 3 8")
        far.tell(f"receive 1 {8 * MIB}", f"send 2 {8 * MIB}", "receive 4 8")
        near.loses_its_peer("answered nothing", 1, 2, 3)
        far.loses_its_peer("answered nothing", 1, 2, 4)
        cable.cut_at = None
        near.connect(far, far.listen(f"{FAR}:0"))
        near.send_to(far, 5, 8)

    def test_a_firewall_before_ucx_s_ports_is_named(self):
        near, far = End(self, True, SILENCE_MS, prefix=NEW_HOST), End(self, True, prefix=NEW_HOST)
        cable = Cable(self, near, far, delay=0)
        cable.passes = lambda packet: 7000 in struct.unpack_from(">HH", packet, 20)
        near.tell(f"connect {far.listen(f'{FAR}:7000')}")
        near.hear("connected", EPEER, "through UCX's own ports")

    @unittest.skipUnless(LONG, "only in the long form")
    def test_transfers_outlast_loss_and_partitions_shorter_than_the_silence(self):
        near, far, cable = self.cabled(delay=0.02)
        cable.loss = 0.01
        for tag, seconds in enumerate([0.5, 3, 7]):
            cable.cut_at = cable.carried + 2 * MIB
            far.tell(f"receive {tag} {6 * MIB}")
            near.tell(f"send {tag} {6 * MIB}")
            until(cable.is_cut)
            time.sleep(seconds)
            cable.cut_at = None
            near.hear(f"done-{tag}", 0)
            far.hear(f"done-{tag}", 0)

    @unittest.skipUnless(LONG, "only in the long form")
    def test_the_default_silence_ends_a_long_partition(self):
        near, far, cable = self.cabled(delay=0.02, silence_ms=0)
        cable.cut_at = 2 * MIB
        far.tell(f"receive 1 {8 * MIB}")
        near.tell(f"send 1 {8 * MIB}")
        until(cable.is_cut)
        cut = time.monotonic()
        near.loses_its_peer("answered nothing", 1)
        far.loses_its_peer("answered nothing", 1)
        self.assertAlmostEqual(time.monotonic() - cut, 10, delta=3)


if __name__ == "__main__":
    if SANITIZER and not LONG:
        skip_all("under a sanitizer, only in the long form")
    if not os.environ.get("IN_OWN_NETWORK"):
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        if not all(map(shutil.which, ["ip", "unshare", "nsenter"])):
            skip_all("needs iproute2 and util-linux")
        isolated = ["unshare", "--map-root-user", "--net"]
        tried = subprocess.run([*isolated, *NEW_HOST, "ip", "link", "add", "type", "veth"],
                               capture_output=True, text=True)
        if tried.returncode:
            skip_all(f"cannot make hosts here: {tried.stderr.strip()}")
        os.environ["IN_OWN_NETWORK"] = "1"
        os.execvp(isolated[0], [*isolated, sys.executable, *sys.argv])
    main()
