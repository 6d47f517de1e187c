"""Where indexes, results and scratch data live: on a disk, on S3 or in memory."""
