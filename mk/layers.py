"""Check that each folder includes headers only from itself and from the folders named before it."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^/">]+)/')


def violations(layers: list[str]) -> Iterator[str]:
    for position, layer in enumerate(layers):
        forbidden = {*layers[position + 1 :], "tests", ".."}
        for path in sorted(Path(layer).rglob("*.[ch]")):
            for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
                match = INCLUDE.match(line)
                # <bpf/...> is libbpf, not the folder of that name.
                if match and match[1] in forbidden and "<bpf/" not in line:
                    yield f"{path}:{number}: {layer}/ may not include {match[1]}/"


def main() -> int:
    found = list(violations(sys.argv[1:]))
    for violation in found:
        print(violation, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
