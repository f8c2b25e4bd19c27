"""Makes columns of strings of the labels that the kernel side sends.

A label travels as the id of its value, in a slot, and as its text, in a section. So each batch names its own
values, and nothing has to be remembered from one batch to the next.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pyperfbpf.fields.store import Store
from pyperfbpf.perf.layout import LABEL_TEXTS


def with_label_texts(store: Store, names: Iterable[str]) -> Store:
    """Replaces the ids in each of these arrays, and the section that goes with it, by a column of strings."""
    for name, sent in zip(names, LABEL_TEXTS, strict=False):
        missing = store.absent.get(name, np.zeros(store.length, np.bool_))
        section, present = store.ragged(sent), np.flatnonzero(~missing)
        _, firsts, which = np.unique(store.flat(name)[present], return_index=True, return_inverse=True)
        data, examples = section.data.data, section[present[firsts]]
        texts = tuple(
            str(data[start : start + length], "utf-8", "surrogateescape")
            for start, length in zip(examples.starts.tolist(), examples.lengths.tolist(), strict=True)
        )
        indices = np.zeros(store.length, np.uint32)
        indices[present] = which
        arrays = {key: array for key, array in store.arrays.items() if key != sent}
        store = replace(
            store,
            arrays={**arrays, name: indices},
            absent={**store.absent, name: missing},
            texts={**store.texts, name: texts},
        )
    return store
