"""A lone command, on the caller's own event loop. That spares an asyncio hit two changes of thread.

It borrows a direct connection that is already open. Whatever is out of the ordinary is left to the sender: a second
caller at once, TLS, an error, or a reply that is late.
"""

import asyncio
import os
import socket
import threading
from contextlib import suppress
from typing import Any

from hiredis import Reader, pack_command

from resolvent._base.threads import now, spawn
from resolvent._protocol.commands import Command
from resolvent._transport.wires import Wires

_PATIENCE = 0.25
_REST = 5.0  # after anything has gone wrong
_WORTH_A_CONNECTION = 10  # reads that would have used it


class LoopWire:
    def __init__(self, wires: Wires, free: list[Any]) -> None:
        self._wires = wires
        self._free = free
        self._turn = threading.Lock()
        self._rests_until = 0.0 if os.name == "posix" else float("inf")
        self._missed = 0
        self._closed = False
        # Of the borrowed socket, and a copy: another thread may close that, while a loop still knows its number.
        self._original: object = None
        self._socket: socket.socket | None = None
        self._reader = Reader()

    async def ask(self, command: Command) -> Any:
        """The reply, or False if it is for the sender to ask."""
        if now() < self._rests_until or not self._turn.acquire(blocking=False):
            return False
        connection, reply = None, False
        try:
            with suppress(IndexError):
                connection = self._free.pop()
            if connection and (own := self._socket_of(connection)):
                try:
                    reply = await self._exchange(own, command)
                finally:
                    if reply is False:  # its next reply would be somebody else's
                        self._wires.rest(connection)
                        self._drop_socket()
            return reply
        finally:
            if connection:
                self._free.append(connection)
            if self._closed:
                self._drop_socket()
            self._turn.release()

    def close(self) -> None:
        self._closed, self._rests_until = True, float("inf")
        if self._turn.acquire(blocking=False):
            self._drop_socket()

    def _socket_of(self, connection: Any) -> socket.socket | None:
        if not self._wires.is_open(connection):
            self._missed += 1
            if self._missed >= _WORTH_A_CONNECTION:
                self._missed, self._rests_until = 0, now() + _PATIENCE
                with suppress(RuntimeError):  # no thread is to be had
                    spawn("connect", self._open)
            return None
        if (original := getattr(connection, "_sock", None)) is not self._original:
            self._drop_socket()
            if type(original) is not socket.socket:
                self._rests_until = now() + _REST
                return None
            with suppress(OSError):  # it has just been closed
                self._socket, self._original = original.dup(), original
                self._socket.setblocking(False)
        return self._socket

    def _open(self) -> None:
        with suppress(IndexError):
            connection = self._free.pop()
            if not self._wires.open(connection):
                self._rests_until = max(self._rests_until, now() + _REST)
            if self._closed:
                self._wires.rest(connection)
            self._free.append(connection)

    def _drop_socket(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket, self._original, self._reader = None, None, Reader()

    async def _exchange(self, own: socket.socket, command: Command) -> Any:
        loop, packed = asyncio.get_running_loop(), pack_command(command)  # type: ignore[arg-type]
        try:
            if own.send(packed) < len(packed):
                return False
        except OSError:
            return False
        arrival: asyncio.Future[Any] = loop.create_future()
        loop.add_reader(own.fileno(), self._receive, own, arrival)
        timer = loop.call_later(_PATIENCE, self._give_up, arrival)
        try:
            return await arrival
        finally:
            timer.cancel()
            loop.remove_reader(own.fileno())

    def _receive(self, own: socket.socket, arrival: "asyncio.Future[Any]") -> None:
        try:
            self._reader.feed(data := own.recv(65536))
            reply = self._reader.gets()
        except BlockingIOError:
            return
        except Exception:
            data = b""
        if not data or isinstance(reply, Exception):
            self._give_up(arrival)
        elif reply is not False and not arrival.done():
            arrival.set_result(reply)

    def _give_up(self, arrival: "asyncio.Future[Any]") -> None:
        if not arrival.done():
            self._rests_until = max(self._rests_until, now() + _REST)
            arrival.set_result(False)
