"""What Ray runs in place of Python: it has forked_main's server start the worker, and lives as long as that does."""

import json
import os
import socket
import sys
from pathlib import Path

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(sys.argv[1])
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps([sys.argv[2:], dict(os.environ), str(Path.cwd())]).encode() + b"\n")
        server.recv(1)
