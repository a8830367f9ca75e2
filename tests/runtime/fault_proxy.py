"""A fault-injecting proxy for moto, on loopback. moto serves one request per connection."""

import re
import socket
import socketserver
import struct
import threading
from contextlib import suppress
from urllib.parse import urlsplit

ERROR_RESPONSES = {
    "conflict": (409, "ConditionalRequestConflict"),
    "busy": (503, "SlowDown"),
    "denied": (403, "AccessDenied"),
    "expired": (400, "ExpiredToken"),
}


class FaultProxy(socketserver.ThreadingTCPServer):
    """`choose_fault(head)` maps a request's lower-case header to a fault's name, or None."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.moto = ("127.0.0.1", urlsplit(endpoint).port)
        self.choose_fault = lambda head: None
        self.fault_count = 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def shutdown_request(self, request):
        request.close()  # no shutdown(), so that the peer sees a reset


class _Connection(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            request = b""
            while (line := self.rfile.readline()).strip():
                request += line
            head = request.decode().lower()
            length = re.search(r"content-length: (\d+)", head)
            request += line + self.rfile.read(int(length[1]) if length else 0)
            if line:
                self._send_response(request, self.server.choose_fault(head))

    def _send_response(self, request, fault):
        self.server.fault_count += fault is not None
        if fault is None:
            self.wfile.write(self._forward_request(request))
        elif fault == "hang":
            self.rfile.read()
        elif fault in ERROR_RESPONSES:
            status, code = ERROR_RESPONSES[fault]
            body = f"<Error><Code>{code}</Code><Message>{fault}</Message></Error>"
            self.wfile.write(f"HTTP/1.1 {status} No\r\nConnection: close\r\n\r\n{body}".encode())
        else:
            if fault == "lose the response":
                self._forward_request(request)
            elif fault == "cut the response":
                self.wfile.write(self._forward_request(request)[:-1])
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def _forward_request(self, request):
        with socket.create_connection(self.server.moto) as moto, moto.makefile("rb") as response:
            moto.sendall(request)
            return response.read()
