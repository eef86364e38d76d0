"""A reverse proxy on loopback that ends TLS, as nginx would in front of the dashboard."""

import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.services import program


@contextmanager
def behind_tls(address, folder):
    """The same address, with the proxy's scheme and port."""
    upstream, key = urlsplit(address), folder / "proxy.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1"]
    subprocess.run([program("openssl"), *request, "-keyout", key, "-out", key], check=True, capture_output=True)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(HTTPConnection(upstream.netloc)) as connection:
                connection.request(self.command, self.path, body, {**self.headers, "X-Forwarded-Proto": "https"})
                answer = connection.getresponse()
                self.send_response_only(answer.status)
                for header in answer.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(answer.read())

        do_POST = do_GET

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}{upstream.path}"
        finally:
            server.shutdown()
