"""A continuous profiler for an aiohttp application: call `install(app, url)` before you run it."""

import asyncio
import contextlib
import http.client
import logging
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

import pyperfbpf as pb

log = logging.getLogger("continuous")


def install(app, url, seconds=10):
    """Posts a pprof profile of the whole process to `url` every so many seconds, and once more at the end."""

    async def run(app):
        profiler = pb.Profiler("wall-clock", frequency=99, stacks="python", fields=["label.route"])
        # A thread of its own reads and uploads, so that the event loop never waits for either.
        with ThreadPoolExecutor(1) as thread, contextlib.closing(profiler):
            profiler.start()
            shipping = thread.submit(ship, profiler.windows(seconds), url)
            yield
            profiler.stop()
            await asyncio.wrap_future(shipping)

    app.middlewares.append(label_route)
    app.cleanup_ctx.append(run)


@web.middleware
async def label_route(request, handler):
    """Labels the request's work with its route's pattern, such as /items/{id}, of which there are only a few."""
    resource = request.match_info.route.resource
    with pb.label(route=resource.canonical if resource else "[no route]"):
        return await handler(request)


def ship(windows, url):
    for window in windows:
        if window.stats.lost:
            log.warning("lost samples: %d", window.stats.lost)
        profile = window.to_bytes("pprof", labels=["label.route", "state"])
        request = urllib.request.Request(url, profile, {"Content-Type": "application/octet-stream"})
        try:
            urllib.request.urlopen(request, timeout=5).close()
        except (OSError, http.client.HTTPException) as error:  # the receiver may be back by the next window
            log.warning("a profile was not delivered: %s", error)
