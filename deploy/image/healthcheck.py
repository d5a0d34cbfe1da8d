"""The image's health check: exits 0 if the server that JITSERVE_* describes is ready.

It imports nothing of jitserve, as it runs every few seconds on the cores that serve.
"""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

TIMEOUT = 5
LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def connect() -> HTTPConnection:
    host, port = os.environ.get("JITSERVE_HOST", ""), os.environ.get("JITSERVE_PORT", "")
    address = LOOPBACK.get(host, host), int(port) if port.isdigit() else 8000
    if not os.environ.get("JITSERVE_TLS_CERT"):
        return HTTPConnection(*address, timeout=TIMEOUT)
    # The certificate is for the public name, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return HTTPSConnection(*address, timeout=TIMEOUT, context=context)


def main() -> None:
    connection = connect()
    try:
        connection.request("GET", "/v2/health/ready")
        status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        sys.exit(f"no answer on port {connection.port} (JITSERVE_PORT): {error}")
    if status != 200:
        sys.exit(f"not ready ({status}); /health and the log say why")


if __name__ == "__main__":
    main()
