"""The programs that people read our outputs with."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest


def _tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed; see tests/packages.txt")


def pprof(path, *flags):
    done = subprocess.run([_tool("go"), "tool", "pprof", *flags, path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def pprof_top(path, *flags):
    """Flat and cumulative values by function."""
    text = pprof(path, "-top", "-nodefraction=0", *flags)
    rows = re.findall(r"(?m)^ *(\d+)(?:ns)? +\S+% +\S+% +(\d+)(?:ns)? +\S+%  (.*)$", text)
    return {name: (int(flat), int(cumulative)) for flat, cumulative, name in rows}


@contextmanager
def chromium(profile):
    ours, theirs = socket.socketpair()
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += [
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={profile}",
    ]
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&0', "-", _tool("chromium"), "--remote-debugging-pipe", *flags]
    with ours, theirs, subprocess.Popen(command, stdin=theirs, stderr=subprocess.DEVNULL) as process:
        theirs.close()
        try:
            yield Tab(ours)
        finally:
            process.terminate()


class Tab:
    """Driven by the DevTools protocol, so that clicks and keys are real input."""

    def __init__(self, pipe):
        self._pipe, self._unread, self._session, self.events = pipe, b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call(
            "Emulation.setDeviceMetricsOverride", width=1200, height=900, deviceScaleFactor=1, mobile=False
        )

    def call(self, method, **params):
        self._pipe.sendall(
            json.dumps({"id": 1, "method": method, "params": params, **self._session}).encode() + b"\0"
        )
        while "id" not in (message := self._receive()):
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=f"file://{os.fspath(path)}")
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(e => e.innerText)")

    def box(self, selector, text=None):
        """Of the first element with that text."""
        chosen = "true" if text is None else f"e.textContent === {json.dumps(text)}"
        found = f"[...document.querySelectorAll({selector!r})].find(e => {chosen})"
        return self.evaluate(f"{found}?.getBoundingClientRect().toJSON()")

    def point(self, selector, text=None, *, click=False):
        box = self.box(selector, text)
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        for kind in ("mousePressed", "mouseReleased") if click else ():
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def press(self, key):
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key)

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._pipe.recv(1 << 20)
            assert more, "Chromium has gone"
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        if "method" in (message := json.loads(text)):
            self.events.append(message)
        return message
