"""What systemd does for a service: it passes sockets, and listens for notifications."""

import socket
import sys

# Moves the descriptors in argv[1] to 3 and up, and becomes the rest of argv.
PASS_SOCKETS = """
import fcntl, os, sys
sockets = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 100) for fd in sys.argv[1].split(",")]
os.closerange(3, 100)
for number, fd in enumerate(sockets, 3):
    os.dup2(fd, number)
os.environ.update(LISTEN_FDS=str(len(sockets)), LISTEN_PID=str(os.getpid()))
os.execv(sys.argv[2], sys.argv[2:])
"""


def passing(*sockets):
    """Options for start_proxy."""
    numbers = [each.fileno() for each in sockets]
    launcher = [sys.executable, "-Sc", PASS_SOCKETS, ",".join(map(str, numbers))]
    return {"launcher": launcher, "pass_fds": numbers}


class Notifications(socket.socket):
    def __init__(self, path):
        super().__init__(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.bind(str(path))
        self.setblocking(False)
        self.environment = {"NOTIFY_SOCKET": str(path)}

    def take(self):
        """The first line of each that has come since the last call."""
        heard = []
        try:
            while True:
                heard.append(self.recv(4096).decode().split("\n")[0])
        except BlockingIOError:
            return heard
