"""What every method provides."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from dask_rerank.arrays import Lists
from dask_rerank.graph.stored import Graph
from dask_rerank.knn.kinds import space_of
from dask_rerank.knn.space import Space
from dask_rerank.ranking.queries import Queries
from dask_rerank.ranking.solver import Solver
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog


def items_name(descriptor: int) -> str:
    return f"items-{descriptor}" if descriptor else "items"


class Needs(NamedTuple):
    """Bytes that a method needs besides its lists, its graph and the solver's region."""

    building: int = 0
    stored: int = 0
    ranking: int = 0


@dataclass(frozen=True)
class Method:
    """A method bound to one version of an index. As it stands, it is `plain`."""

    index: Catalog
    settings: Settings

    # Its results promise the closed form, so the local solver's tolerance is checked.
    closed_form: ClassVar[bool] = False
    joint_by_default: ClassVar[bool] = False

    @property
    def options(self) -> Any:
        """The settings, in which this method's own are never None."""
        return self.settings

    @property
    def space(self) -> Space:
        return space_of(self.index.child("items"))

    @property
    def spaces(self) -> list[Space]:
        """One for each descriptor. The first gives the positions and the plain order."""
        names = map(items_name, range(len(self.settings.descriptors)))
        return [space_of(self.index.child(name)) for name in names]

    @property
    def graph(self) -> Graph:
        return Graph(self.index.children["graph"])

    @property
    def list_length(self) -> int:
        """How many neighbours the index must store for each item."""
        return 100

    @property
    def graph_depth(self) -> int:
        """How much of each list goes into building the graph."""
        return self.list_length

    @property
    def edges_per_item(self) -> int:
        """At most this many on average, in the largest graph that a solver is given, or 0."""
        return 0

    @property
    def stored_per_item(self) -> int:
        """Edges and list entries that `build` stores for each item, at most."""
        return self.edges_per_item

    def needs(self, count: int) -> Needs:
        return Needs()

    def seen(self, queries: Queries) -> Queries:
        """The queries, with whatever takes the place of plain distance."""
        return queries

    def build(self, job: Job) -> None:
        """Add to the index what `score` needs besides the items and their neighbours."""

    def score(self, queries: Queries, top: int, solver: Solver) -> Lists:
        """Up to ``top`` items for each query, with their scores.

        Plain order fills the rest with negated distances, so a short list needs positive scores.
        """
        return Lists.empty(len(queries), top)
