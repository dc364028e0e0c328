"""Asking Linux which account holds a TCP socket on this machine. Other systems do not tell a program that."""

import contextlib
import ipaddress
import os
import struct
import sys
from pathlib import Path

Address = tuple[str, int]

_TABLES = {4: Path("/proc/net/tcp"), 16: Path("/proc/net/tcp6")}  # By the bytes in an address.
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


def is_own_socket(local: Address, remote: Address) -> bool:
    """Tells whether this account holds the socket from `local` to `remote`. In any doubt, the answer is no."""
    if sys.platform != "linux":
        return False
    with contextlib.suppress(OSError, ValueError):
        # An IPv6 socket can connect to an IPv4 address. A table that changes while it is read can skip a row.
        for prefix in (b"", _IPV4_IN_IPV6) * 2:
            ends = [(prefix + ipaddress.ip_address(host).packed, port) for host, port in (local, remote)]
            if (holder := _holder(ends)) is not None:
                return holder == os.geteuid()
    return False


def _holder(ends: list[tuple[bytes, int]]) -> int | None:
    """Returns the user id in the kernel's row for the open socket with these two ends."""
    table = _TABLES.get(len(ends[0][0]))
    if table is None or not table.exists():
        return None
    wanted = [_as_in_table(*end) for end in ends]
    with table.open(encoding="ascii") as rows:
        for row in rows:
            _, *own_ends, _, _, _, _, uid, _, inode = row.split()[:10]
            if own_ends == wanted and inode != "0":  # A closed socket lingers with no inode, and is listed as root's.
                return int(uid)
    return None


def _as_in_table(address: bytes, port: int) -> str:
    """Writes an address as the kernel does: in words of 32 bits, each in this machine's byte order."""
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", address)) + f":{port:04X}"
