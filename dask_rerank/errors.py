"""Every failure that the package reports, each with the exit code of the command line."""


class RerankError(Exception):
    """Base class. The message is one line that names the cause."""

    exit_code = 1


class SettingsError(RerankError, ValueError):
    """An option has an impossible value, or two options contradict each other."""

    exit_code = 2


class InputError(RerankError, ValueError):
    """The data, queries, labels or output path cannot be used."""

    exit_code = 3


class MemoryLimitError(RerankError):
    """The job cannot fit the memory limit."""

    exit_code = 4


class ConflictError(RerankError):
    """Another job published to the same place first."""

    exit_code = 5


class DamagedError(RerankError):
    """Something that this package stored is missing or fails its checksum."""

    exit_code = 6


class StorageError(RerankError):
    """The disk or object store refused a read or a write."""

    exit_code = 7


class ClusterError(RerankError):
    """The cluster is unreachable, mismatched or keeps losing workers."""

    exit_code = 8


class ConvergenceError(RerankError):
    """A solver did not reach its stated accuracy."""

    exit_code = 9
