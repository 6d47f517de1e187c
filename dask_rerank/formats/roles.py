"""What is wanted from a file, and what people call the columns and arrays that hold it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

_MEANINGS = {
    "ids": r"(item_?)?ids?",
    "labels": r"(\w+_)?(labels?|class|classes)|(label|class|category)_(id|name|idx|index)"
    r"|targets?|category|categories|species|gnd|pids?|person_id",
    "cameras": r"cam(era)?_?(id)?s?",
    "names": r"(file_?)?(name|path)s?|files?|images?|img|imlist|keys?|sku|uuid|url|word"
    r"|\w+_(id|name|path|file)s?",
    "index": r"index|idx|row|unnamed_\d+|(index_)?level_\d+",
}
_MOST_LISTED = 12


@dataclass(frozen=True)
class Wanted:
    """``key`` is what follows the file's name."""

    role: str
    key: str = ""
    column: bool = False

    @property
    def noun(self) -> str:
        return self.role.rpartition(" ")[2]

    @property
    def is_column(self) -> bool:
        return self.column or self.noun in ("labels", "cameras", "ids")

    @property
    def is_ranking(self) -> bool:
        """Whole numbers in a text file may then be ids, and must stay whole."""
        return self.noun in ("results", "baseline", "lists")


@lru_cache(maxsize=2**12)
def meaning_of(name: str) -> str | None:
    """What an array or a column of this name holds, if not features."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()
    return next((m for m, pattern in _MEANINGS.items() if re.fullmatch(pattern, words)), None)


def meaning(names: Iterable[str], *meanings: str) -> list[str]:
    """The names that have one of these meanings, those with the first meaning first."""
    found = {name: meaning_of(name) for name in names}
    return [name for wanted in meanings for name in found if found[name] == wanted]


def listed(names: Iterable[str]) -> str:
    shown = list(names)
    if len(shown) > _MOST_LISTED:
        shown[_MOST_LISTED - 2 : -1] = [f"{len(shown) - _MOST_LISTED + 1:,} more"]
    return ", ".join(shown) or "nothing"
