"""A small application to profile: python shop.py PORT URL [SECONDS]. With the URL `-`, nothing profiles it."""

import asyncio
import json
import socket
import subprocess
import sys
import time

import continuous
from aiohttp import web

ITEMS = [{"id": number, "name": f"item {number}", "price": number * 37 % 101} for number in range(2000)]


def rank(words):
    return sorted(ITEMS, key=lambda item: (words not in item["name"], item["price"], str(item["id"])))


def query_database():
    time.sleep(0.02)


async def search(request):
    """Computes."""
    return web.Response(text=json.dumps(rank(request.match_info["words"])[:20]))


async def cart(request):
    """Waits, in another thread."""
    await asyncio.to_thread(query_database)
    return web.Response(text="[]")


async def invoice(request):
    """Runs another program."""
    await asyncio.to_thread(subprocess.run, ["true"], check=True)
    return web.Response(text="sent")


if __name__ == "__main__":
    port, url, *seconds = sys.argv[1:]
    app = web.Application()
    app.add_routes([web.get("/search/{words}", search), web.get("/cart", cart), web.get("/invoice", invoice)])
    if url != "-":
        continuous.install(app, url, *map(float, seconds))
    listener = socket.create_server(("127.0.0.1", int(port)))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)
