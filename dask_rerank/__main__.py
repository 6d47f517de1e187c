import sys

from dask_rerank.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
