"""Asks a viewer for its pages, over HTTP on loopback."""

import html
import re
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit


class Client:
    def __init__(self, result):
        self.result, self.address = result, urlsplit(result.view())

    def fetch(self, link, method="GET", **headers):
        connection = HTTPConnection(self.address.hostname, self.address.port)
        connection.request(method, html.unescape(link).removeprefix("."), headers=headers)
        reply = connection.getresponse()
        if reply.status == 302:
            return self.fetch(reply.headers["Location"].partition("#")[0])
        return reply.status, reply.read(), reply.headers

    def page(self, path, status=200, **asked):
        found, body, _ = self.fetch(f"/{path}?{urlencode(asked)}&{self.address.query}")
        assert found == status, body[-1000:]
        return body.decode()

    def first_group(self, **asked):
        link = re.search(r'href="(\./group\?[^"]*)', self.page("groups", **asked))[1]
        return self.fetch(link)[1].decode()
