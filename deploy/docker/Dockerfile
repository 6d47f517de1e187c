FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY dask_rerank /src/dask_rerank
COPY deploy/docker/warm_up.py /src/
RUN pip install --no-cache-dir /src && useradd --create-home --uid 10001 rerank

USER 10001
WORKDIR /home/rerank
ENV NUMBA_CACHE_DIR=/home/rerank/.numba
RUN python /src/warm_up.py

# Tasks leave next to nothing to spill, and Dask's malloc setting slows large temporaries.
ENV DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False
ENV MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432

ENTRYPOINT ["dask-rerank"]
