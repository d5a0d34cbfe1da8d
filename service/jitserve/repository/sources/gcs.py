"""`gs://BUCKET/PATH`, with Google's default credentials and `STORAGE_EMULATOR_HOST`."""

import base64
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import DefaultCredentialsError
from google.cloud.storage import Client

from jitserve.repository.sources.bucket import Bucket
from jitserve.repository.sources.download import Digest, Download
from jitserve.repository.sources.failures import Interrupted, refusal
from jitserve.repository.sources.mirrored import CONNECT_SECONDS, READ_SECONDS
from jitserve.settings import SourceSettings
from jitserve_engines.errors import LoadError

# Its own retries go on for two minutes, which a restart without the network must not wait for.
_ONE_TRY = {"timeout": (CONNECT_SECONDS, READ_SECONDS), "retry": None}


class GcsBucket(Bucket):
    def __init__(self, text: str, settings: SourceSettings) -> None:
        super().__init__(text, os.environ.get("STORAGE_EMULATOR_HOST", ""), settings)

    @cached_property
    def _handle(self) -> Any:
        try:
            client = Client(project=None)
        except DefaultCredentialsError:
            if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                raise
            client = Client.create_anonymous_client()
        return client.bucket(self._bucket)

    def _objects(self, prefix: str, deep: bool) -> Iterator[tuple[str, str]]:
        blobs = self._handle.list_blobs(prefix=prefix, delimiter=None if deep else "/", **_ONE_TRY)
        return ((blob.name, _tag(blob)) for blob in blobs)

    def _exists(self, key: str) -> bool:
        return bool(self._handle.blob(key).exists(**_ONE_TRY))

    def _copy(self, key: str, tag: str, file: Download) -> None:
        """The library checks the CRC, which is all that an object uploaded in parts has."""
        blob = self._handle.get_blob(key, **_ONE_TRY)
        if blob is None or _tag(blob) != tag:
            raise Interrupted("it has changed since it was listed.")
        if blob.content_encoding != "gzip":  # That arrives unpacked.
            md5 = [Digest("md5", base64.b64decode(blob.md5_hash).hex())] if blob.md5_hash else []
            file.expect(blob.size, *md5)
        # Not its media link, which may name another host than the operator did.
        self._handle.blob(key, generation=blob.generation).download_to_file(file, **_ONE_TRY)

    def _refusal_in(self, error: Exception) -> LoadError | None:
        vars(self).pop("_handle", None)  # Credentials may have arrived since.
        return refusal(error.code) if isinstance(error, GoogleAPICallError) and error.code else None


def _tag(blob: Any) -> str:
    return f"{blob.size} {blob.crc32c} {blob.md5_hash}" if blob.md5_hash else str(blob.generation)
