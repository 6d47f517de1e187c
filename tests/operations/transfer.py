"""Copy a folder up to a new bucket, or down from one: ``transfer.py up|down BUCKET FOLDER``."""

import sys
from pathlib import Path

import boto3

direction, name, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
bucket = boto3.resource("s3").Bucket(name)
if direction == "up":
    if bucket.creation_date is None:
        bucket.create()
    for path in filter(Path.is_file, folder.rglob("*")):
        bucket.put_object(Key=str(path.relative_to(folder)), Body=path.read_bytes())
else:
    for found in bucket.objects.all():
        (folder / found.key).parent.mkdir(parents=True, exist_ok=True)
        (folder / found.key).write_bytes(found.get()["Body"].read())
