"""Reaching S3. Credentials come from each process's own environment, so no task holds them."""

import os
import re
from functools import cache
from typing import Any

from obstore.store import S3Store

from dask_rerank.errors import StorageError

_NO_CREDENTIALS = "no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_OTHER_SOURCES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)
_asks_for_role = re.compile(r"/latest/(api/token|meta-data/)").search


def open_bucket(bucket: str) -> S3Store:
    plain_endpoint = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    options: dict[str, Any] = {"client_options": {"allow_http": plain_endpoint}}
    if name := os.environ.get("AWS_PROFILE"):
        options |= {"credential_provider": _credentials, "config": _profile(name).config}
    elif not _may_ask_instance() and not any(map(os.environ.get, _OTHER_SOURCES)):
        raise StorageError(f"cannot open s3://{bucket}: {_NO_CREDENTIALS}")
    return S3Store(bucket, **options)


def cause_in(message: str) -> str:
    """Only the code of S3's XML reply is kept, since the rest can echo a key id or a token."""
    if _asks_for_role(message):
        return f"the machine gave no role, so there are {_NO_CREDENTIALS}"
    request, bracket, reply = message.partition("<")
    code = re.search(r"<Code>(\w+)</Code>", bracket + reply)
    return request + code[1] if code else message


def _may_ask_instance() -> bool:
    """AWS's own tools honour this variable, and obstore does not."""
    return os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "true"


def _credentials() -> Any:
    # A plain function is pickled by name, where the provider would be pickled with its keys.
    return _profile(os.environ.get("AWS_PROFILE"))()


@cache
def _profile(name: str | None) -> Any:
    try:
        import boto3
        from botocore.exceptions import BotoCoreError
        from obstore.auth.boto3 import Boto3CredentialProvider
    except ImportError:
        raise StorageError("AWS_PROFILE needs boto3: install dask-rerank[s3]") from None
    try:
        region = os.environ.get("AWS_REGION")
        return Boto3CredentialProvider(boto3.Session(region_name=region))
    except (BotoCoreError, ValueError) as error:
        raise StorageError(f"cannot use the AWS profile {name}: {error}") from error
