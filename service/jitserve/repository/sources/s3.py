"""`s3://BUCKET/PATH`, with boto3's usual credentials and endpoint variables."""

import os
import re
import shutil
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import boto3
import botocore
from botocore.config import Config
from botocore.exceptions import ClientError

from jitserve.repository.sources.bucket import Bucket
from jitserve.repository.sources.download import CHUNK, Digest, Download
from jitserve.repository.sources.failures import Interrupted, refusal
from jitserve.repository.sources.mirrored import CONNECT_SECONDS, READ_SECONDS
from jitserve.settings import SourceSettings
from jitserve_engines.errors import LoadError


class S3Bucket(Bucket):
    def __init__(self, text: str, settings: SourceSettings) -> None:
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
        super().__init__(text, endpoint, settings)

    @cached_property
    def _client(self) -> Any:
        """Its own retries do not cover a body that breaks off, so ours take their place."""
        session = boto3.Session()
        config = Config(
            connect_timeout=CONNECT_SECONDS,
            read_timeout=READ_SECONDS,
            retries={"total_max_attempts": 1},
            signature_version=None if session.get_credentials() else botocore.UNSIGNED,
        )
        return session.client("s3", config=config)

    def _objects(self, prefix: str, deep: bool) -> Iterator[tuple[str, str]]:
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=prefix, **({} if deep else {"Delimiter": "/"})
        )
        for page in pages:
            if page.get("IsTruncated") and not page.get("NextContinuationToken"):
                raise Interrupted("its listing broke off.")
            yield from ((each["Key"], each["ETag"]) for each in page.get("Contents", ()))

    def _exists(self, key: str) -> bool:
        try:
            self._client.head_object(Bucket=self._bucket, Key=key)
        except ClientError as error:
            if _status(error) != 404:
                raise
            return False
        return True

    def _copy(self, key: str, tag: str, file: Download) -> None:
        """botocore checks the object's checksum, if it has one."""
        reply = self._client.get_object(Bucket=self._bucket, Key=key, IfMatch=tag)
        file.expect(reply.get("ContentLength"))
        is_plain = reply.get("ServerSideEncryption") in (None, "AES256")
        if is_plain and (md5 := re.fullmatch(r'"?([0-9a-fA-F]{32})"?', tag)):
            file.expect(None, Digest("md5", md5[1]))
        with reply["Body"]:
            shutil.copyfileobj(reply["Body"], file, CHUNK)

    def _refusal_in(self, error: Exception) -> LoadError | None:
        vars(self).pop("_client", None)  # Credentials may have arrived since.
        if not isinstance(error, ClientError):
            return None
        return refusal(_status(error), str(error.response.get("Error", {}).get("Code", "")))


def _status(error: ClientError) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])
