"""S3 requests, retried until a deadline.

obstore's retries are disabled: they skip conditional writes, and stop after a fixed count.
"""

import os
import random
import re
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from mcdist.errors import InputError, import_extra

RETRY_SECONDS = 60.0  # how long an outage may last before it ends the run
READ_TIMEOUT_SECONDS = 10.0
_FIRST_RETRY_SECONDS = 3.0  # before the first response, so that a wrong endpoint fails fast
_MIN_BACKOFF, _MAX_BACKOFF = 0.02, 2.0
_MIN_UPLOAD_RATE = 2**18  # bytes per second
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)
# Responses that a retry cannot change. S3 also reports a stalled upload as HTTP 400.
_PERMANENT_ERROR = re.compile(
    r"status code: (3..|4(?!08|09|12|29)..|501)(?!.*RequestTimeout)", re.DOTALL
)

Response = TypeVar("Response")


class S3Client:
    def __init__(self, location: str) -> None:
        scheme, _, rest = location.partition("://")
        self._bucket, _, prefix = rest.partition("/")
        if scheme != "s3" or not self._bucket:
            raise InputError(f"a run is a directory or s3://bucket/path, not {location}")
        self._prefix = prefix.strip("/") or None
        self._obstore = import_extra("obstore", "s3")
        _check_credentials(location)
        self._errors = self._obstore.exceptions
        self.conflicts = (self._errors.AlreadyExistsError, self._errors.PreconditionError)
        self._stores: dict[int, Any] = {}  # by extra upload timeout, in seconds
        self._has_responded = False
        self._outage_start: float | None = None  # one outage has one deadline, for all requests

    def send_request(self, send: Callable[[Any], Response], upload_bytes: int = 0) -> Response:
        """Call the idempotent `send` with an obstore store. Raise OSError on failure."""
        start_time, backoff = time.monotonic(), _MIN_BACKOFF
        while True:
            attempt_time = time.monotonic()
            try:
                response = send(self._get_store(upload_bytes))
            except FileExistsError:
                raise
            except FileNotFoundError as error:
                self._has_responded, self._outage_start = True, None
                raise FileNotFoundError(_summarize_error(error)) from error
            except (self._errors.BaseError, OSError, ValueError) as error:
                outage_start = self._outage_start = self._outage_start or attempt_time
                timeout = RETRY_SECONDS if self._has_responded else _FIRST_RETRY_SECONDS
                if (
                    not self._is_transient(error)
                    or time.monotonic() - min(start_time, outage_start) >= timeout
                ):
                    raise OSError(_summarize_error(error)) from error
                time.sleep(random.uniform(backoff / 2, backoff))
                backoff = min(2 * backoff, _MAX_BACKOFF)
            else:
                self._has_responded, self._outage_start = True, None
                return response

    def _is_transient(self, error: Exception) -> bool:
        transient_types = (self._errors.GenericError, OSError, *self.conflicts)
        return isinstance(error, transient_types) and not _PERMANENT_ERROR.search(str(error))

    def _get_store(self, upload_bytes: int) -> Any:
        """Return a store whose read timeout allows for sending `upload_bytes` first."""
        extra_seconds = 2 ** (upload_bytes // _MIN_UPLOAD_RATE).bit_length() - 1
        if extra_seconds not in self._stores:
            endpoint = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")
            options = {
                "allow_http": endpoint.startswith("http://"),
                "read_timeout": timedelta(seconds=READ_TIMEOUT_SECONDS + extra_seconds),
                "timeout": timedelta(days=1),  # a download is limited by the read timeout alone
            }
            self._stores[extra_seconds] = self._obstore.store.S3Store(
                self._bucket,
                prefix=self._prefix,
                client_options=options,
                retry_config={"max_retries": 0},
            )
        return self._stores[extra_seconds]


def _summarize_error(error: Exception) -> str:
    summary = str(error).partition("Debug source")[0]
    message = re.search("<Message>(.*)</Message>", summary)
    return message[1] if message else " ".join(summary.split())


def _check_credentials(location: str) -> None:
    """Raise InputError without credentials: obstore would wait for EC2's metadata service."""
    on_ec2 = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "false"
    if not (on_ec2 or any(os.environ.get(name) for name in _CREDENTIAL_VARIABLES)):
        raise InputError(
            f"no credentials for {location}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "or AWS_EC2_METADATA_DISABLED=false to use an EC2 instance's role"
        )
