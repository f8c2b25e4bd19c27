"""Joins the two parts of the call chains that `perf record --call-graph fp,defer` gives.

A sample's chain ends with PERF_CONTEXT_USER_DEFERRED and a cookie. The user frames come in a record with
that cookie, when the thread next leaves the kernel.
"""

from __future__ import annotations

import struct

import numpy as np

from pyperfbpf.fields.ragged import flatten
from pyperfbpf.fields.store import Array, Ragged
from pyperfbpf.symbols.stacks.chains import USER

RECORD = 22  # PERF_RECORD_CALLCHAIN_DEFERRED
_MARKER = np.uint64(2**64 - 640)


class DeferredFrames:
    """Collects the user frames by their cookie while a file is read, and joins them to the samples at the
    end.
    """

    def __init__(self) -> None:
        self._by_cookie: dict[int, bytes] = {}

    def add(self, body: memoryview) -> None:
        """A record that is too short raises struct.error."""
        cookie, count = struct.unpack_from("<QQ", body)
        if 16 + 8 * count > len(body):
            raise struct.error
        self._by_cookie[cookie] = bytes(body[16:][: 8 * count])

    def join(self, arrays: dict[str, Array | Ragged]) -> None:
        """Makes ordinary chains. One whose user frames never came is marked as truncated."""
        chains, ip = arrays.get("callchain"), arrays.get("ip")
        if not isinstance(chains, Ragged):
            return
        ends, rows = chains.starts + chains.lengths, np.flatnonzero(chains.lengths > 1)
        rows = rows[chains.data[ends[rows] - 2] == _MARKER]
        if not len(rows):
            return
        tails = []
        for row, cookie in zip(rows.tolist(), chains.data[ends[rows] - 1].tolist(), strict=True):
            frames = self._by_cookie.get(cookie)
            if not frames and chains.lengths[row] == 2 and isinstance(ip, np.ndarray):
                frames = ip[row].tobytes() + USER.tobytes()  # taken in user mode, so the leaf is known
            tails.append(frames or USER.tobytes())
        # Each new chain is two pieces: the old one as far as its marker, and a tail.
        data = np.concatenate([chains.data, np.frombuffer(b"".join(tails), np.uint64)])
        data[ends[rows] - 2] = USER
        starts, lengths = np.zeros((2, len(ends), 2), np.int64)
        starts[:, 0], lengths[:, 0] = chains.starts, chains.lengths
        lengths[rows, 0] -= 1
        lengths[rows, 1] = sizes = np.array([len(tail) // 8 for tail in tails])
        starts[rows, 1] = len(chains.data) + np.cumsum(sizes) - sizes
        joined = flatten(Ragged(data, starts.ravel(), lengths.ravel()))
        arrays["callchain"] = Ragged.packed(joined.data, lengths.sum(axis=1))
