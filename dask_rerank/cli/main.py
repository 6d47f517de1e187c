"""The entry point: every failure becomes one line and an exit code."""

import json
import signal
import sys

import typer

from dask_rerank.cli.app import app
from dask_rerank.errors import MemoryLimitError, RerankError, SettingsError, StorageError

_INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Schedulers end jobs with SIGTERM. As an interrupt, it closes the local cluster too.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        code = app(arguments or ["--help"], prog_name="dask-rerank", standalone_mode=False)
        if code != _INTERRUPTED:
            return int(code or 0)
        message = "interrupted; run the same command to resume"
    except RerankError as error:
        message, code = str(error), error.exit_code
    except typer.TyperException as error:
        message, code = error.format_message(), SettingsError.exit_code
    except MemoryError:
        message, code = "out of memory; set a lower --memory-limit", MemoryLimitError.exit_code
    except OSError as error:
        message, code = str(error), StorageError.exit_code
    finally:
        signal.signal(signal.SIGTERM, previous)
    message = " ".join(message.splitlines())
    print(f"error: {message}", file=sys.stderr)
    if "--json" in arguments:
        print(json.dumps({"status": "failed", "error": message, "exit_code": code}))
    return int(code)
