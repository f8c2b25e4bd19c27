"""A web application under load, from the standard library alone. Any CPython from 3.10 runs it.

usage: service.py SECONDS | service.py REQUESTS alone

It serves HTTP with asyncio until it has used so much CPU time, and renders some pages in a pool of threads. With
`alone` it renders so many pages, and makes no system calls, at which a busy machine would tend to preempt it.
"""

import asyncio
import dataclasses
import difflib
import email.parser
import html
import json
import pprint
import sys
import textwrap
import time
import urllib.parse
import zlib


@dataclasses.dataclass
class Item:
    name: str
    price: int


def catalogue(size):
    for number in range(size):
        yield Item(f"item <{number}>", number * 37 % 101)


def render(request):
    line, _, headers = request.decode().partition("\r\n")
    host = email.parser.Parser().parsestr(headers)["host"]
    size = int(urllib.parse.parse_qs(urllib.parse.urlsplit(line.split()[1]).query)["size"][0])
    items = [dataclasses.asdict(item) for item in sorted(catalogue(size), key=lambda item: item.price)]
    text = textwrap.fill(json.dumps(items)).splitlines()
    changes = difflib.unified_diff(text, pprint.pformat(items).splitlines())
    return zlib.compress(f"{host}<pre>{html.escape(''.join(changes))}</pre>".encode())


def request_for(size):
    return f"GET /items?size={size} HTTP/1.0\r\nHost: shop\r\n\r\n".encode()


def sizes():
    turn = 0
    while time.process_time() < float(sys.argv[1]):
        turn += 1
        yield turn % 30 + 1


async def handle(reader, writer):
    request = await reader.readuntil(b"\r\n\r\n")
    writer.write(await asyncio.to_thread(render, request) if b"1 HTTP" in request else render(request))
    await writer.drain()
    writer.close()


async def client(port):
    for size in sizes():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request_for(size))
        assert zlib.decompress(await reader.read()).startswith(b"shop")
        writer.close()


async def main():
    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        await asyncio.gather(*(client(server.sockets[0].getsockname()[1]) for _ in range(8)))


if "alone" in sys.argv:
    print("ready", flush=True)
    for turn in range(int(sys.argv[1])):
        render(request_for(turn % 30 + 1))
else:
    asyncio.run(main())
