"""Making a built or updated index the current version."""

from collections.abc import Callable

from dask_rerank.errors import ConflictError, DamagedError, StorageError
from dask_rerank.pipeline.build import Recipe, describe
from dask_rerank.pipeline.chunks import find_damage, link, require_whole
from dask_rerank.pipeline.inputs import places_of
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.ownership import check_apart
from dask_rerank.storage.versions import Pointer, Retention, Versions


def build_index(
    session: Session,
    recipe: Recipe,
    location: Location,
    retention: Retention,
    dry_run: bool = False,
) -> Record:
    versions = Versions(Folder.at(location))
    check_apart(versions.folder, places_of(recipe.sources))
    versions.check_writable()
    plan = recipe.plan().reserve(session.runner)
    if dry_run:
        return plan.describe(session.runner)
    base = versions.pointer()
    build = recipe.survey(session)
    return publish(session, versions, base, build.key, build.run, retention)


def publish(
    session: Session,
    versions: Versions,
    base: Pointer,
    key: str,
    make: Callable[[Job], Catalog],
    retention: Retention,
) -> Record:
    """Make the version that ``key`` stands for the current one, unless it already is."""

    def run(job: Job) -> None:
        versions.require_unchanged(base)
        staged = make(job)
        require_whole(session.runner, staged, under=job.work)
        versions.publish(
            base, link(session.runner, staged, versions.new_version(base)), key, retention
        )

    status = "unchanged"
    if not _is_current(session, versions, base, key):
        status = "published"
        try:
            session.resume(versions.work(base, key), run)
        except (ConflictError, DamagedError, StorageError) as error:
            # A job that publishes first deletes the scratch data of those that it has beaten.
            now = versions.pointer()
            if now.generation == base.generation:
                raise
            versions.sweep()
            if now.entry()["key"] != key:
                raise versions.conflict(now) from error
    versions.sweep()
    newest_first = [base.entry()] if status == "unchanged" else versions.published().history[::-1]
    entry = next(old for old in newest_first if old["key"] == key)
    facts = describe(versions.open(entry))
    record = session.record(
        status=status, index=str(versions.folder), version=entry["name"], **facts
    )
    versions.record_run(record)
    return record


def _is_current(session: Session, versions: Versions, base: Pointer, key: str) -> bool:
    if base.current is None or base.entry()["key"] != key:
        return False
    try:
        return not find_damage(session.runner, versions.open(base.entry()), metadata=True)
    except DamagedError:
        return False
