"""A network between a client and the server, which can be slow, stall, drop, or die unseen."""

import asyncio
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit


class Relay:
    def __init__(self, port, delay_s, bytes_per_s):
        self.up, self.down = True, True  # whether it forwards to the server, and from it
        self.delay_s, self.bytes_per_s = delay_s, bytes_per_s  # which all connections share
        self.carried_down = bytearray()
        self.port = port
        self._epoch, self._clients = 0, []
        self._free_at = {"up": 0.0, "down": 0.0}

    def stall(self):
        self.up = self.down = False

    def resume(self):
        self.up = self.down = True

    def forget(self):
        """The open connections never carry another byte, as when a phone changes network."""
        self._epoch += 1

    def drop(self):
        self.forget()
        self.reset_forgotten()

    def reset_forgotten(self):
        """Only the client learns that they are dead, as its TCP would on using one again."""
        for epoch, client in self._clients:
            if epoch != self._epoch:
                with suppress(OSError):  # it has closed this one itself
                    client.get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    async def attend(self, client_in, client_out):
        self._clients.append((self._epoch, client_out))
        with suppress(asyncio.CancelledError, ConnectionError), closing(client_out):
            server_in, server_out = await asyncio.open_connection("127.0.0.1", self.port)
            await asyncio.gather(
                self._carry(client_in, server_out, "up"), self._carry(server_in, client_out, "down")
            )

    async def _carry(self, source, destination, direction):
        epoch, under_way = self._epoch, asyncio.Queue(64)

        async def take():
            with suppress(ConnectionError):
                while data := await source.read(16_384 if self.bytes_per_s > 1e6 else 1400):
                    await under_way.put((time.monotonic() + self.delay_s, data))
            await under_way.put((0, b""))

        taking = asyncio.create_task(take())
        try:
            while True:
                due, data = await under_way.get()
                await asyncio.sleep(due - time.monotonic())
                # A late wake-up on a busy machine must not narrow the link.
                starts_at = max(self._free_at[direction], due, time.monotonic() - 0.05)
                self._free_at[direction] = starts_at + len(data) / self.bytes_per_s
                await asyncio.sleep(self._free_at[direction] - time.monotonic())
                while epoch != self._epoch or not getattr(self, direction):  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
                if not data or destination.is_closing():
                    return
                destination.write(data)
                if direction == "down":
                    self.carried_down += data
        finally:
            taking.cancel()
            destination.close()


@contextmanager
def relayed(server, delay_s=0.0, bytes_per_s=float("inf")):
    """The server at another address. `delay_s` is added in each direction."""
    relay = Relay(urlsplit(server.url).port, delay_s, bytes_per_s)
    ended = threading.Event()

    async def run():
        serving = await asyncio.start_server(relay.attend, sock=listener)
        await asyncio.to_thread(ended.wait)
        serving.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread = threading.Thread(target=lambda: asyncio.run(run()))
        thread.start()
        try:
            yield SimpleNamespace(**vars(server) | {"url": url, "relay": relay})
        finally:
            ended.set()
            thread.join()
