"""examples/continuous, around a real aiohttp application under load."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.formats.consumers import pprof
from tests.shop import EXAMPLE, client, receiver, shop


def test_it_is_short_and_uses_only_the_public_api():
    text = (EXAMPLE / "continuous.py").read_text()
    assert len(text.splitlines()) < 60 and not re.search(r"\._|pyperfbpf\.", text)


@pytest.mark.kernel
@pytest.mark.needs("host")
def test_profiles_arrive_with_stacks_routes_and_waits(tmp_path):
    with receiver(refusals=1) as (url, bodies), shop(url, 0.3, stderr=subprocess.PIPE) as app:
        deadline = time.monotonic() + 120

        def load(path, windows, least):
            with client(app) as get:
                requests, start = 0, time.monotonic()
                while len(bodies) < windows or requests < least:
                    assert time.monotonic() < deadline
                    get(path)
                    requests += 1
            return requests, time.monotonic() - start

        load("/search/a", 1, 1)  # the first profile is refused, and the application carries on
        with ThreadPoolExecutor() as pool:
            _, (carts, elapsed) = pool.map(load, ["/search/b", "/cart"], [4, 4], [300, 40])
        app.terminate()
        assert app.wait() == 0 and "a profile was not delivered: HTTP Error 503" in app.stderr.read()

    paths = [tmp_path / f"{number}.pb.gz" for number in range(len(bodies))]
    for path, body in zip(paths, bodies, strict=True):
        path.write_bytes(body)

    def seconds(*tags):
        """The time that each function was on the stack, in all the profiles together."""
        flags = ["-top", "-nodefraction=0", "-unit=ns", *tags, *paths[:-1]]
        rows = re.findall(r"(?m)^ *\S+ +\S+% +\S+% +(\d+)ns +\S+%  (.*)$", pprof(paths[-1], *flags))
        return {name: int(nanoseconds) / 1e9 for nanoseconds, name in rows}

    search, cart = seconds("-tagfocus=route=/search/"), seconds("-tagfocus=route=/cart")
    assert search["rank"] > search["search"] / 2 and "query_database" not in search
    # Each query sleeps for at least 20 ms, and one follows another.
    assert 0.8 * 0.02 * carts < cart["query_database"] < 1.2 * elapsed and "rank" not in cart
    assert seconds("-tagfocus=state=sleep")["query_database"] > 0.6 * 0.02 * carts
