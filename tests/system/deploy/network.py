"""A network with only loopback, so that programs keep their real ports and can reach nothing else."""

import contextlib
import ctypes
import os

from harness import run

_CLONE_NEWNET = 0x40000000
_LIBC = ctypes.CDLL(None, use_errno=True)


def _check(status):
    if status != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def private_network():
    """Moves this thread, and so every process that it starts, into a new network namespace."""
    with open("/proc/thread-self/ns/net") as original:
        _check(_LIBC.unshare(_CLONE_NEWNET))
        try:
            run("ip", "link", "set", "lo", "up")
            yield
        finally:
            _check(_LIBC.setns(original.fileno(), _CLONE_NEWNET))
