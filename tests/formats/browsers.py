"""Headless Chromium and Firefox behind one interface. Clicks, taps and keys are real input."""

import base64
import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.formats.consumers import tool

_READY = """new Promise(function wait(done) {
    const note = document.getElementById("loading");
    if (note?.hidden || note?.textContent.includes("could not")) done(); else setTimeout(wait, 5, done);
})"""
#: Each key's code for Chromium, and its character in the WebDriver standard.
_KEYS = {
    "Tab": (9, "\ue004"),
    "Enter": (13, "\ue006"),
    "Escape": (27, "\ue00c"),
    "PageDown": (34, "\ue00f"),
    "End": (35, "\ue010"),
    "Home": (36, "\ue011"),
    "ArrowLeft": (37, "\ue012"),
    "ArrowUp": (38, "\ue013"),
    "ArrowRight": (39, "\ue014"),
    "ArrowDown": (40, "\ue015"),
}
_SHIFT = "\ue008"


class Browser:
    """One tab. A subclass speaks its browser's protocol."""

    def __init__(self):
        self.events = []

    def call(self, method, **params):
        self._send({"id": 1, "method": method, "params": params})
        while "id" not in (message := self._receive()):
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path, fragment=""):
        url = Path(path).as_uri()
        if self.evaluate("location.href").startswith(url):  # a new fragment alone would not load it again
            self._navigate("about:blank")
        self.events.clear()
        self._navigate(url + fragment)
        self.evaluate(_READY)

    def reload(self):
        self._reload()
        self.evaluate(_READY)

    def back(self):
        self.evaluate("new Promise(done => { addEventListener('popstate', () => done()); history.back() })")

    def settle(self):
        """Waits for what the page does in answer to a change of size or colours."""
        self.evaluate(
            "(async () => { for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame) })()"
        )

    def texts(self, selector):
        """Of the elements that are displayed."""
        shown = f"[...document.querySelectorAll({selector!r})].filter(e => e.checkVisibility())"
        return self.evaluate(f"{shown}.map(e => e.textContent)")

    def text(self, selector):
        [text] = self.texts(selector)
        return text

    def rows(self, selector):
        rows = f"[...document.querySelectorAll({selector!r})]"
        return self.evaluate(f"{rows}.map(row => [...row.cells].map(cell => cell.textContent))")

    def of(self, selector, text, expression):
        """Evaluates an expression on `e`, the first element with that text. Gives None if there is none."""
        chosen = "true" if text is None else f"e.textContent === {json.dumps(text)}"
        found = f"[...document.querySelectorAll({selector!r})].find(e => {chosen})"
        return self.evaluate(f"(e => e && ({expression}))({found})")

    def box(self, selector, text=None):
        return self.of(selector, text, "e.getBoundingClientRect().toJSON()")

    def places(self, selector, text, *shares):
        """Scrolls an element into view, and returns points in it, each given as shares of its size."""
        box = self.of(
            selector, text, "e.scrollIntoView({block: 'center'}), e.getBoundingClientRect().toJSON()"
        )
        assert box and box["width"], f"there is no {selector} with the text {text}"
        left, top, width, height = box["x"] + 1, box["y"] + 1, box["width"] - 2, box["height"] - 2
        return [(round(left + x * width), round(top + y * height)) for x, y in shares]

    def hover(self, selector, text=None, at=(0.5, 0.5)):
        self._point(self.places(selector, text, at), None)

    def click(self, selector, text=None, at=(0.5, 0.5), by="mouse"):
        self._point(self.places(selector, text, at), by)

    def drag(self, selector, start, end, by="mouse"):
        middle = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
        self._point(self.places(selector, None, start, middle, end), by)

    def choose(self, selector, text):
        """Picks from a menu, whose list is outside the page and so out of the pointer's reach."""
        act = "e.selected = true, e.parentNode.dispatchEvent(new Event('change'))"
        assert self.of(f"{selector} option", text, act)

    def type(self, text):
        self.press(*text)


class Chromium(Browser):
    """Driven by the DevTools protocol."""

    def __init__(self, pipe):
        super().__init__()
        self._pipe, self._unread, self._session = pipe, b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def complaints(self):
        """Errors, and requests for anything but the page itself."""
        requests = [event["request"]["url"] for event in self.seen("Network.requestWillBeSent")]
        foreign = [url for url in requests if url != requests[0]]
        return self.seen("Runtime.exceptionThrown", "Log.entryAdded") + foreign

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def resize(self, width, height):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def prefer(self, scheme):
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def press(self, *keys, shift=False):
        for key in keys:
            code, text = (_KEYS[key][0], "\r" * (key == "Enter")) if key in _KEYS else (0, key)
            for kind in ("keyDown", "keyUp"):
                details = {"key": key, "text": text, "windowsVirtualKeyCode": code, "modifiers": 8 * shift}
                self.call("Input.dispatchKeyEvent", type=kind, **details)

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def _point(self, places, by):
        points = [{"x": x, "y": y} for x, y in places]
        if by == "touch":
            for number, point in enumerate(points):
                kind = "touchMove" if number else "touchStart"
                self.call("Input.dispatchTouchEvent", type=kind, touchPoints=[point])
            self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
            return self.settle()
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **points[0])
        if by:
            moves = [("mouseMoved", point) for point in points[1:]]
            for kind, point in [("mousePressed", points[0]), *moves, ("mouseReleased", points[-1])]:
                self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def _navigate(self, url):
        self._load("Page.navigate", url=url)

    def _reload(self):
        # The browser's own reload can overtake the page's latest change of address.
        self._load("Runtime.evaluate", expression="location.reload()")

    def _load(self, method, **params):
        before = len(self.seen("Page.loadEventFired"))
        self.call(method, **params)
        while len(self.seen("Page.loadEventFired")) == before:
            self.events.append(self._receive())

    def _send(self, message):
        self._pipe.sendall(json.dumps(message | self._session).encode() + b"\0")

    def _receive(self):
        while b"\0" not in self._unread:
            more = self._pipe.recv(1 << 20)
            assert more, "Chromium has gone"
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        return json.loads(text)


class Firefox(Browser):
    """Driven by WebDriver BiDi."""

    def __init__(self, connection):
        super().__init__()
        self._connection = connection
        self.call("session.new", capabilities={})
        self._tab = self.call("browsingContext.create", type="tab")
        self.call("session.subscribe", events=["log.entryAdded"], contexts=[self._tab["context"]])

    def complaints(self):
        return self.seen("log.entryAdded")

    def evaluate(self, expression):
        as_json = f"(async () => JSON.stringify(await ({expression}) ?? null))()"
        result = self.call("script.evaluate", expression=as_json, target=self._tab, awaitPromise=True)
        assert result["type"] == "success", result
        return json.loads(result["result"]["value"])

    def resize(self, width, height):
        self.call("browsingContext.setViewport", **self._tab, viewport={"width": width, "height": height})

    def press(self, *keys, shift=False):
        values = [_KEYS[key][1] if key in _KEYS else key for key in keys]
        actions = [{"type": kind, "value": value} for value in values for kind in ("keyDown", "keyUp")]
        if shift:
            actions = [{"type": "keyDown", "value": _SHIFT}, *actions, {"type": "keyUp", "value": _SHIFT}]
        self.call(
            "input.performActions", **self._tab, actions=[{"type": "key", "id": "keys", "actions": actions}]
        )

    def screenshot(self, path):
        Path(path).write_bytes(
            base64.b64decode(self.call("browsingContext.captureScreenshot", **self._tab)["data"])
        )

    def _point(self, places, by):
        first, *others = ({"type": "pointerMove", "x": x, "y": y, "duration": 0} for x, y in places)
        pressed = [{"type": "pointerDown", "button": 0}, *others, {"type": "pointerUp", "button": 0}]
        kind = by or "mouse"
        source = {"type": "pointer", "id": kind, "parameters": {"pointerType": kind}}
        self.call(
            "input.performActions", **self._tab, actions=[source | {"actions": [first, *pressed * bool(by)]}]
        )
        if by == "touch":
            self.settle()

    def _navigate(self, url):
        self.call("browsingContext.navigate", **self._tab, url=url, wait="complete")

    def _reload(self):
        self.call("browsingContext.reload", **self._tab, wait="complete")

    def _send(self, message):
        self._connection.send(json.dumps(message))

    def _receive(self):
        return json.loads(self._connection.recv())


@contextmanager
def chromium(folder):
    """Starts in light mode. This is Chromium without its windows and menus, which cost more than the page."""
    flags = "--no-sandbox --disable-gpu --no-proxy-server --disable-smooth-scrolling --remote-debugging-pipe"
    command = [tool("chromium-headless-shell"), *flags.split(), f"--user-data-dir={folder}"]
    command.append("--host-resolver-rules=MAP * ~NOTFOUND")
    ours, theirs = socket.socketpair()
    with ours, theirs, _running(["sh", "-c", 'exec "$@" 3<&0 4>&0', "-", *command], stdin=theirs):
        theirs.close()
        yield Chromium(ours)


@contextmanager
def firefox(folder):
    """Stays in dark mode, which its protocol cannot switch. So between them the browsers test both."""
    from websockets.sync.client import connect

    preferences = {
        "layout.css.prefers-color-scheme.content-override": 0,
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "general.smoothScroll": False,
        "dom.ipc.processPrelaunch.enabled": False,
        "fission.autostart": False,
    }
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (folder / "user.js").write_text("".join(lines))
    command = [
        tool("firefox-esr"),
        "--headless",
        "--no-remote",
        "--profile",
        folder,
        "--remote-debugging-port=0",
    ]
    with _running(command, env=os.environ | {"HOME": os.fspath(folder)}) as process:
        announced = folder / "WebDriverBiDiServer.json"
        while not (announced.exists() and announced.read_text().rstrip().endswith("}")):
            assert process.poll() is None, "Firefox has gone"
            time.sleep(0.05)
        url = "ws://{ws_host}:{ws_port}/session".format(**json.loads(announced.read_text()))
        with connect(url, proxy=None, max_size=None, open_timeout=None, ping_interval=None) as connection:
            yield Firefox(connection)


@contextmanager
def _running(command, **options):
    """Debian's command may be a script that starts the browser, so its whole process group is ended."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)
