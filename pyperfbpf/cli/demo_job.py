"""What `pyperfbpf demo` profiles: a program that indexes the words of Python's own library."""

import itertools
import json
import pathlib
import pickle
import re
import zlib


def index(path: pathlib.Path) -> object:
    source = path.read_bytes()
    words = re.findall(r"\w+", source.decode("latin-1"))
    pairs = dict.fromkeys(itertools.pairwise(words))
    stored = pickle.dumps(words)
    text = json.dumps(words)
    packed = zlib.compress(source)
    return source, words, pairs, stored, text, packed


if __name__ == "__main__":
    library = sorted(pathlib.Path(json.__file__).parents[1].glob("*.py"))
    indexes = [index(path) for path in library[:40]]
