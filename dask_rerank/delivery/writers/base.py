"""What every format provides."""

from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar

from dask_rerank.delivery.listing import Listing
from dask_rerank.delivery.staging import Staging

QUERY, RANK, ITEM, SCORE, DISTANCE = "query_id", "rank", "item_id", "score", "plain_distance"
SIGNATURE = "written by dask-rerank export"


@dataclass(frozen=True)
class Writer:
    listing: Listing
    wide: bool = False
    verbatim: bool = False

    # The endings that ask for it. With none, it is a folder of files that it names itself.
    suffixes: ClassVar[tuple[str, ...]] = ()
    # A pattern by which its files are known again, from their first and last bytes.
    mark: ClassVar[str] = SIGNATURE
    can_be_wide: ClassVar[bool] = True
    can_be_sharded: ClassVar[bool] = True

    @property
    def columns(self) -> list[str]:
        """What is said of each result."""
        return [ITEM, SCORE, DISTANCE] if self.listing.has_scores else [ITEM, DISTANCE]

    def check(self) -> dict[str, Any]:
        """Refuse results that it cannot hold. Returns what the user should be told."""
        return {}

    def check_files(self, count: int) -> None:
        """Refuse to publish, given how many files the tasks have made."""

    def save(self, staging: Staging, shard: tuple[str, slice]) -> None:
        name, rows = shard
        with staging.create(name) as file:
            self.write(rows, file)

    def write(self, rows: slice, file: BinaryIO) -> None:
        raise NotImplementedError
