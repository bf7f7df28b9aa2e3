"""A TCP proxy between two loopback ports, whose connections a test can break."""

import contextlib
import enum
import socket
import threading
import time
from collections.abc import Callable
from typing import Self


class Fate(enum.Enum):
    """What becomes of some bytes from a client. All but the first end its connection."""

    PASS = enum.auto()
    LOSE_REQUEST = enum.auto()
    LOSE_REPLY = enum.auto()
    # The server gets the request a second after the client has given up on it.
    DELAY_REQUEST = enum.auto()


def _hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Forwards `port` to `target_port`. As a context, it is running.

    While `is_up` is false it hangs up on every client. `judge` sees each piece that one sends.
    """

    def __init__(self, target_port: int) -> None:
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.is_up = True
        self.judge: Callable[[bytes], Fate] = lambda _: Fate.PASS

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=self._reply, args=[server, client], daemon=True)
            replies.start()
            try:
                self._forward(client, server)
                _hang_up(client)
                server.shutdown(socket.SHUT_WR)
                replies.join(30)
            finally:
                _hang_up(client, server)

    def _forward(self, client: socket.socket, server: socket.socket) -> None:
        while (request := client.recv(1 << 16)) and self.is_up:
            fate = self.judge(request)
            if fate != Fate.PASS:
                _hang_up(client)
            if fate == Fate.DELAY_REQUEST:
                time.sleep(1)
            if fate != Fate.LOSE_REQUEST:
                server.sendall(request)

    @staticmethod
    def _reply(server: socket.socket, client: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while reply := server.recv(1 << 16):
                with contextlib.suppress(OSError):
                    client.sendall(reply)
        _hang_up(client)

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.is_up = False
        _hang_up(self._listener)
        self._listener.close()
