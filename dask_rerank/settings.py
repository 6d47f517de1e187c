"""What a job computes (`Settings`) and what it may use to compute it (`Resources`)."""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, get_args

from dask_rerank.errors import SettingsError

MethodName = Literal[
    "auto", "plain", "mr", "trusted", "geodesic", "transduction", "k-reciprocal", "alpha-qe"
]
AffinityName = Literal[
    "variance", "row-column", "local-scaling", "symmetric", "random-walk", "minimax", "voting"
]
GraphName = Literal["epsilon", "knn", "mutual", "modified-mutual"]
MetricName = Literal["l2", "cosine", "l1", "l0.5", "kld", "precomputed", "neighbors"]
EngineName = Literal["scan", "pynndescent"]
SolverName = Literal["local", "global"]
Top = int | Literal["all"]

DEFAULT_TOP = 100
MAX_ITEMS = 2**31 - 2**16  # positions are 32 bits wide; ids are 64
MAX_DIMENSIONS = 65_536
MAX_ID_BYTES = 1_024
MAX_GRAPH_K = 1_000
MAX_K1 = 100
MAX_ALPHA = 0.999
MAX_EPSILON_NEIGHBORS = 255
DEFAULT_SCALE_K = 8
DEFAULT_ASYMMETRY = 2.0

# The settings that only some methods read, with each method's defaults.
_AFFINITY: dict[str, Any] = {"affinity": None, "scale_k": None}
_GRAPH = _AFFINITY | {"graph": None, "graph_k": 10, "asymmetry": None, "epsilon": None}
_MANIFOLD = _GRAPH | {"alpha": 1 / 1.1, "sigma": None}
METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "auto": {},
    "plain": _AFFINITY,
    "mr": _MANIFOLD,
    "trusted": _MANIFOLD | {"window": 20},
    "geodesic": _GRAPH | {"graph": "modified-mutual", "graph_k": 6},
    "transduction": _GRAPH | {"window": 299},
    "k-reciprocal": {"k1": 20, "k2": 6, "distance_weight": 0.3},
    "alpha-qe": {"expansion": 10},
}
_LIST_METHODS = ("auto", "plain", "mr", "trusted", "geodesic")
METHOD_OPTIONS = frozenset({"mu"}.union(*METHOD_DEFAULTS.values()))
_COUNT_LIMITS = {
    "graph_k": (1, MAX_GRAPH_K),
    "scale_k": (1, MAX_GRAPH_K),
    "window": (0, MAX_GRAPH_K),
    "k1": (1, MAX_K1),
    "k2": (1, MAX_K1),
    "expansion": (1, MAX_GRAPH_K),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse_unknown(options: dict[str, Any]) -> None:
    if options:
        raise TypeError(f"unexpected keyword argument {next(iter(options))!r}")


def check_choice(name: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        allowed = ", ".join(get_args(choices))
        raise SettingsError(f"{flag(name)} must be one of {allowed}, not {value!r}")


def check_count(name: str, value: object, low: int, high: int = MAX_ITEMS) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise SettingsError(
            f"{flag(name)} must be a whole number from {low} to {high:,}, not {value!r}"
        )
    return int(value)


def check_number(name: str, value: object, low: float, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not low < float(value) <= high or math.isinf(value):
        upper = f" and at most {high}" if high < math.inf else ""
        raise SettingsError(f"{flag(name)} must be a number above {low:g}{upper}, not {value!r}")
    return float(value)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything, besides the data, that decides what an index holds.

    Attributes
    ----------
    method
        How queries are ranked.
    metric
        The distance between feature vectors, ``"precomputed"`` for a square matrix, or
        ``"neighbors"`` for neighbour lists.
        With fused descriptors it may be a list that has one for each. By default it is
        ``"l2"``, unless a file says otherwise or can only be a matrix.
    similarity
        The precomputed matrix holds similarities: larger means closer.
    exact
        Force exact or approximate neighbours. By default the cheaper is chosen.
    engine
        What finds approximate neighbours inside a partition.
    seed
        Seeds the partitions and the samples.
    graph_k, window, alpha, mu, sigma
        The papers' k, w, alpha = 1 / (1 + mu) and sigma. Unset, they take the method's defaults.
    affinity, scale_k
        The normalisation that takes the place of plain distance, and ``local-scaling``'s K.
    graph, asymmetry, epsilon
        Which items share an edge, ``modified-mutual``'s c, and ``epsilon``'s longest edge.
    k1, k2, distance_weight
        Of ``k-reciprocal``: the neighbourhood, the smoothing, and lambda.
    expansion
        Of ``alpha-qe``: how many neighbours are added to a query.
    """

    method: MethodName = "auto"
    metric: MetricName | Sequence[MetricName] | None = None
    similarity: bool = False
    exact: bool | None = None
    engine: EngineName = "scan"
    seed: int = 0
    graph_k: int | None = None
    window: int | None = None
    alpha: float | None = None
    mu: float | None = None
    sigma: float | None = None
    affinity: AffinityName | None = None
    scale_k: int | None = None
    graph: GraphName | None = None
    asymmetry: float | None = None
    epsilon: float | None = None
    k1: int | None = None
    k2: int | None = None
    distance_weight: float | None = None
    expansion: int | None = None

    @property
    def descriptors(self) -> list["Settings"]:
        """The settings that apply to each descriptor."""
        if self.metric is None or isinstance(self.metric, str):
            return [self]
        return [
            replace(self, metric=metric, exact=None, engine="scan")
            if metric == "precomputed"
            else replace(self, metric=metric, similarity=False)
            for metric in self.metric
        ]

    @property
    def reads_only_lists(self) -> bool:
        """It needs no distances but those to each query's nearest."""
        return self.method in _LIST_METHODS and not self.affinity

    def resolved(self, descriptors: int = 1) -> "Settings":
        """Check every value, and fill in the method's defaults."""
        named = "l2" if self.metric is None else self.metric
        metrics = [named] if isinstance(named, str) else list(named)
        if len(metrics) not in (1, descriptors):
            raise SettingsError(f"there are {len(metrics)} metrics for {descriptors} inputs")
        if descriptors > 1 and self.method != "auto":
            raise SettingsError(f"only --method auto fuses several inputs, not {self.method}")
        metrics *= descriptors // len(metrics)
        if self.method == "alpha-qe":
            if metrics[0] not in ("l2", "cosine"):
                raise SettingsError(
                    f"alpha-qe works on unit vectors, not with --metric {metrics[0]}"
                )
            metrics = ["cosine"]  # which on unit vectors ranks as l2 does
        check_choice("method", self.method, MethodName)
        for metric in metrics:
            check_choice("metric", metric, MetricName)
        check_choice("engine", self.engine, EngineName)
        self._check_combinations(metrics)
        given = self._method_values()
        defaults = METHOD_DEFAULTS[self.method]
        for name in sorted(given.keys() - defaults.keys()):
            users = " or ".join(m for m, names in METHOD_DEFAULTS.items() if name in names)
            shown = "mu" if name == "alpha" and self.mu is not None else name
            raise SettingsError(
                f"{flag(shown)} has no effect on --method {self.method}; it belongs to {users}"
            )
        exact = False if self.engine == "pynndescent" else self.exact
        seed = check_count("seed", self.seed, 0)
        chosen = metrics if descriptors > 1 else metrics[0]
        values = self._composed(defaults | given)
        return replace(self, **values, metric=chosen, mu=None, exact=exact, seed=seed)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def _check_combinations(self, metrics: Sequence[str]) -> None:
        if self.alpha is not None and self.mu is not None:
            raise SettingsError("give --alpha or --mu, not both: alpha is 1 / (1 + mu)")
        if self.similarity and not {"precomputed", "neighbors"} & set(metrics):
            raise SettingsError("--similarity describes a matrix, so it needs --metric precomputed")
        if self.engine == "pynndescent" and self.exact:
            raise SettingsError("--engine pynndescent is approximate, so it contradicts --exact")
        if set(metrics) == {"precomputed"} and (self.exact is False or self.engine != "scan"):
            raise SettingsError("a precomputed matrix is always searched exactly")
        if "neighbors" in metrics:
            if len(metrics) > 1 or not self.reads_only_lists:
                raise SettingsError(
                    f"neighbour lists serve {', '.join(_LIST_METHODS)}, without --affinity or "
                    "fusion; the others need more distances"
                )
            if self.exact is not None or self.engine != "scan":
                raise SettingsError("neighbour lists are given, so there is no search to choose")

    def _composed(self, values: dict[str, Any]) -> dict[str, Any]:
        """Check the settings that belong to one normalisation or graph, and fill them in."""
        for name, owner, choice, default in (
            ("scale_k", "affinity", "local-scaling", DEFAULT_SCALE_K),
            ("asymmetry", "graph", "modified-mutual", DEFAULT_ASYMMETRY),
            ("epsilon", "graph", "epsilon", None),
        ):
            if values.get(owner) == choice:
                values[name] = default if values[name] is None else values[name]
            elif values.get(name) is not None:
                raise SettingsError(f"{flag(name)} has no effect without {flag(owner)} {choice}")
        if self.affinity and self.sigma is not None:
            raise SettingsError("--sigma has no effect with --affinity, which sets its own scale")
        if self.graph == "epsilon" and self.epsilon is None:
            raise SettingsError("--graph epsilon needs --epsilon, the length of the longest edge")
        if self.graph == "epsilon" and self.method == "geodesic":
            if self.graph_k is not None:
                raise SettingsError("--graph-k has no effect on the paths of --graph epsilon")
            values["graph_k"] = None
        if values.get("asymmetry") and values["asymmetry"] * values["graph_k"] > MAX_GRAPH_K:
            raise SettingsError(
                f"--asymmetry times --graph-k must be at most {MAX_GRAPH_K:,}, "
                f"not {values['asymmetry']:g} x {values['graph_k']}"
            )
        return values

    def _method_values(self) -> dict[str, Any]:
        given: dict[str, Any] = {}
        for name, limits in _COUNT_LIMITS.items():
            if getattr(self, name) is not None:
                given[name] = check_count(name, getattr(self, name), *limits)
        if self.distance_weight is not None:
            weight = self.distance_weight
            given["distance_weight"] = weight and check_number("distance_weight", weight, 0, 1)
        if self.alpha is not None:
            given["alpha"] = check_number("alpha", self.alpha, 0, MAX_ALPHA)
        if self.mu is not None:
            given["alpha"] = 1 / (1 + check_number("mu", self.mu, 0.000999))
        if self.sigma is not None:
            given["sigma"] = check_number("sigma", self.sigma, 0)
        if self.epsilon is not None:
            given["epsilon"] = check_number("epsilon", self.epsilon, 0)
        if self.asymmetry is not None:
            given["asymmetry"] = check_number("asymmetry", self.asymmetry, 0)
            if self.asymmetry < 1:
                raise SettingsError(f"--asymmetry must be at least 1, not {self.asymmetry!r}")
        for name, choices in (("affinity", AffinityName), ("graph", GraphName)):
            if getattr(self, name) is not None:
                check_choice(name, getattr(self, name), choices)
                given[name] = getattr(self, name)
        return given


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Where a job runs. Nothing here changes its results.

    By default it runs on the current Dask ``Client`` if there is one, and else on threads.

    Attributes
    ----------
    workers
        Start a local cluster of this many processes, listening on loopback only.
    threads
        Threads in each process that this package starts or runs in.
    memory_limit
        Bytes, or text such as ``"2GB"``, for each worker and for the driver.
    scheduler
        The address or the scheduler file of a running cluster to join.
    tls_ca, tls_cert, tls_key
        PEM files for a ``tls://`` scheduler.
    work_dir
        A folder or ``s3://`` prefix that the workers share, for jobs that return arrays.
    """

    workers: int | None = None
    threads: int | None = None
    memory_limit: int | str | None = None
    scheduler: str | None = None
    tls_ca: str | os.PathLike[str] | None = None
    tls_cert: str | os.PathLike[str] | None = None
    tls_key: str | os.PathLike[str] | None = None
    work_dir: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name in ("workers", "threads"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1, 4096)
        if self.workers and self.scheduler:
            raise SettingsError("give --workers to start a cluster or --scheduler to join one")
        if (self.tls_ca is None) != (self.tls_cert is None) or (self.tls_key and not self.tls_ca):
            raise SettingsError("TLS needs both --tls-ca and --tls-cert")
        if self.tls_ca and not self.scheduler:
            raise SettingsError("the TLS options secure a connection to --scheduler; give one")
