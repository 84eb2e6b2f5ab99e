"""A table's columns get distinct names, and a name finds its column in any letter case."""

import re
from collections.abc import Sequence

from reshuffle.data.read.spellings import PADDING, key, name_key


class Names(list[str]):
    """The names are distinct, whatever the headings. As in pandas, a second `size` is `size.1`.

    Case counts only between headings such as `T` and `t`, of which the second is also `t.1`.
    """

    def __init__(self, headings: Sequence[str]) -> None:
        super().__init__()
        self._exact: dict[str, int] = {}
        self._in_any_case: dict[str, int] = {}
        for place, heading in enumerate(headings):
            name = re.sub(r"^Unnamed: \d+$", "", heading.strip(PADDING)) or f"column {place + 1}"
            numbered = self._numbered(name)
            self.append(numbered if key(name) in self._exact else name)
            self._exact[key(self[place])] = place
            self._in_any_case[name_key(numbered)] = place

    def place(self, name: str) -> int | None:
        return self._exact.get(key(name), self._in_any_case.get(name_key(name)))

    def places(self, names: Sequence[str]) -> dict[str, int]:
        """Place the names that are found. If two fit one column, it goes to the closer spelling."""
        closest_last = sorted(names, key=lambda name: key(name) in self._exact)
        owners = {self.place(name): name for name in closest_last}
        return {name: place for place, name in owners.items() if place is not None}

    def _numbered(self, name: str) -> str:
        numbered = name
        repeats = 0
        while name_key(numbered) in self._in_any_case:
            repeats += 1
            numbered = f"{name}.{repeats}"
        return numbered
