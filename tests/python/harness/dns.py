"""A name server on loopback, which stands in for a cluster's headless Service."""

import socket
import socketserver
import struct
import threading

_TYPE_A = 1


class NameServer(socketserver.UDPServer):
    """Gives `addresses` for every name."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Answer)
        self.addresses: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def target(self, name: str, port: int) -> str:
        return f"dns://127.0.0.1:{self.server_address[1]}/{name}:{port}"

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class _Answer(socketserver.BaseRequestHandler):
    server: NameServer

    def handle(self) -> None:
        query, channel = self.request
        name_end = query.index(0, 12) + 1
        (kind,) = struct.unpack_from("!H", query, name_end)
        # Each record points back at the question's name, and may not be cached.
        records = [
            struct.pack("!HHHIH", 0xC00C, _TYPE_A, 1, 0, 4) + socket.inet_aton(address)
            for address in (self.server.addresses if kind == _TYPE_A else [])
        ]
        header = query[:2] + struct.pack("!5H", 0x8580, 1, len(records), 0, 0)
        channel.sendto(header + query[12 : name_end + 4] + b"".join(records), self.client_address)
