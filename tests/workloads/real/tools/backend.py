"""A slow peer. Each line that it reads is a number of milliseconds, after which it sends the line back."""
import time
from socketserver import StreamRequestHandler, ThreadingTCPServer


class Delay(StreamRequestHandler):
    def handle(self) -> None:
        for line in self.rfile:
            time.sleep(int(line) / 1000)
            self.wfile.write(line)


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512


Server(("127.0.0.1", 21300), Delay).serve_forever()
