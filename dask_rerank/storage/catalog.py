"""A Zarr group of tables, with the facts that describe them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dask_rerank.storage.folder import Folder
from dask_rerank.storage.table import METADATA, Table, group_metadata


@dataclass
class Catalog:
    """Stages add tables and facts to it on the driver, and tasks receive a copy."""

    folder: Folder
    facts: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    children: dict[str, "Catalog"] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Table:
        return self.tables[name]

    def create(self, name: str, shape: tuple[int, ...], dtype: str, chunk_rows: int) -> Table:
        self.tables[name] = Table(self.folder / name, tuple(map(int, shape)), dtype, chunk_rows)
        return self.tables[name]

    def child(self, name: str) -> "Catalog":
        return self.children.setdefault(name, Catalog(self.folder / name))

    def all_tables(self) -> Iterator[Table]:
        yield from self.tables.values()
        for child in self.children.values():
            yield from child.all_tables()

    def metadata(self) -> Iterator[tuple[Folder, dict[str, Any]]]:
        """Each array and group with the contents of its ``zarr.json``, this group last."""
        for table in self.tables.values():
            yield table.folder, table.metadata()
        for child in self.children.values():
            yield from child.metadata()
        yield self.folder, group_metadata({})

    def write_metadata(self) -> None:
        """Let plain Zarr open it."""
        for folder, contents in self.metadata():
            folder.write_json(METADATA, contents)

    def as_json(self) -> dict[str, Any]:
        return {
            "facts": self.facts,
            "tables": {
                name: {"shape": table.shape, "dtype": table.dtype, "chunk_rows": table.chunk_rows}
                for name, table in self.tables.items()
            },
            "children": {name: child.as_json() for name, child in self.children.items()},
        }

    @classmethod
    def from_json(cls, folder: Folder, described: dict[str, Any]) -> "Catalog":
        catalog = cls(folder, described["facts"])
        for name, table in described["tables"].items():
            catalog.create(name, **table)
        for name, child in described["children"].items():
            catalog.children[name] = cls.from_json(folder / name, child)
        return catalog
