"""Run a command with no network but loopback: python loopback.py COMMAND..."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

SET_INTERFACE_FLAGS, UP_AND_RUNNING = 0x8914, 0x41

if __name__ == "__main__":
    command = sys.argv[1:]
    unshare = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() else [])
    if command[0] == "--inside":
        with socket.socket() as handle:
            fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", UP_AND_RUNNING))
        command = command[1:]
    elif subprocess.run([*unshare, "true"], timeout=30).returncode == 0:
        command = [*unshare, sys.executable, __file__, "--inside", *command]
    else:
        print("warning: no network namespace can be made here; running without one", file=sys.stderr)
    os.execvp(command[0], command)
