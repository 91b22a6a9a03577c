from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from airflow_deferral_provider._json import encode
from airflow_deferral_provider.sensors import _arguments
from airflow_deferral_provider.sensors._matching import MatchingSensor
from airflow_deferral_provider.sources._s3 import S3Source

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context

    from airflow_deferral_provider.sources import Answer

# Not urlsplit, for which "?" and "#" end a key.
_URL_FORMS = (
    r"(?i:s3[an]?)://([^/]+)/+(.+)",
    r"https://s3[.-][^/]+/([^/]+)/(.+)",
    r"https://([^/]+?)\.s3[.-][^/]+/(.+)",
)
_MAX_KEY_BYTES = 1024
_MAX_KEYS = 10_000


class S3KeySensor(MatchingSensor):
    """
    Waits for objects in S3, and returns the bucket, key, size, ETag and time of each.

    :param bucket_key: a key, an ``s3://`` URL, or a list of them, all of which must be there.
    :param bucket_name: the bucket, unless ``bucket_key`` is a URL.
    :param wildcard_match: the key is a Unix wildcard pattern.
    :param use_regex: the key is a regular expression, matched from the start of each object's key.
    :param check_fn: given the matches of each key as a list of dicts, says whether they will do. With
        ``**kwargs`` it also gets the context.
    :param metadata_keys: what those dicts hold: ``Size`` and ``Key`` by default, ``["*"]`` for everything.
    :param forbidden_means_missing: take 403 for "not there yet", as S3 answers a role that may not list.
    :param aws_conn_id: the AWS connection. None, or a missing ``aws_default``, means the default chain.
    :param region_name: overrides the connection's region.
    :param verify: False to skip checking certificates, or the path of a CA bundle.
    :param botocore_config: arguments of ``botocore.config.Config``.
    :param region: ignored, as it is by the official sensor.
    """

    template_fields: Sequence[str] = ("bucket_key", "bucket_name", "aws_conn_id", "region_name", "verify")
    source = S3Source
    aws_hook_class: ClassVar[Any] = None
    _trigger_name = "S3KeyTrigger"
    _hook_attributes = ("hook", "aws_hook_class", "_hook_parameters")
    _optional_conn_id = "aws_default"

    def __init__(
        self,
        *,
        bucket_key: str | list[str],
        bucket_name: str | None = None,
        wildcard_match: bool = False,
        check_fn: Callable[..., Any] | None = None,
        use_regex: bool = False,
        metadata_keys: list[str] | None = None,
        forbidden_means_missing: bool = False,
        aws_conn_id: str | None = "aws_default",
        region_name: str | None = None,
        verify: bool | str | None = None,
        botocore_config: dict[str, Any] | None = None,
        region: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bucket_key = bucket_key
        self.bucket_name = bucket_name
        self.wildcard_match = wildcard_match
        self.check_fn = _arguments.function("check_fn", check_fn)
        self.use_regex = use_regex
        self.metadata_keys = metadata_keys or ["Size", "Key"]
        self.forbidden_means_missing = forbidden_means_missing
        self.aws_conn_id = aws_conn_id
        self.region_name = region_name
        self.verify = verify
        self.botocore_config = botocore_config

    @property
    def _hook_parameters(self) -> dict[str, Any]:
        return {
            "aws_conn_id": self.aws_conn_id,
            "region_name": self.region_name,
            "verify": self.verify,
            "config": self.botocore_config,
        }

    @cached_property
    def hook(self) -> Any:
        """The amazon provider's ``S3Hook``, as on the official sensor."""
        from airflow.providers.amazon.aws.hooks.s3 import S3Hook

        return (self.aws_hook_class or S3Hook)(**self._hook_parameters)

    def _own_hook(self) -> Any:
        return self.hook

    def condition(self) -> dict[str, Any]:
        options = {
            "region_name": self.region_name or None,
            # A template makes text of a boolean, and text is the path of a CA bundle.
            "verify": {"True": True, "False": False, "None": None, "": None}.get(
                str(self.verify), self.verify
            ),
            "botocore_config": encode(self.botocore_config),
        }
        return {
            "conn_id": None if self.aws_conn_id is None else _arguments.text("aws_conn_id", self.aws_conn_id),
            "options": {name: value for name, value in options.items() if value is not None},
            "keys": self._keys(),
            "match": "wildcard" if self.wildcard_match else "regex" if self.use_regex else "exact",
            "forbidden_means_missing": bool(self.forbidden_means_missing),
            "metadata_keys": _arguments.one_or_many("metadata_keys", self.metadata_keys)
            if self.check_fn
            else None,
            **self._match_rules(),
        }

    def describe(self) -> str:
        return ", ".join(f"s3://{bucket}/{key}" for bucket, key in self._keys())

    def _keys(self) -> list[list[str]]:
        given = _arguments.one_or_many("bucket_key", self.bucket_key)
        if len(given) > _MAX_KEYS:
            raise _arguments.refuse("the length of bucket_key", len(given), f"may be at most {_MAX_KEYS}")
        located = dict.fromkeys(self._locate(_arguments.text("bucket_key", key)) for key in given)
        return [list(pair) for pair in located]

    def _locate(self, key: str) -> tuple[str, str]:
        url = next((found for form in _URL_FORMS if (found := re.fullmatch(form, key, re.DOTALL))), None)
        if self.bucket_name is None:
            if url is None:
                raise _arguments.refuse(
                    "bucket_key", key, "must be an s3://bucket/key URL without bucket_name"
                )
            bucket, key = url.groups()
        elif url is not None:
            raise _arguments.refuse("bucket_key", key, "must be relative when bucket_name is given")
        else:
            bucket = _arguments.text("bucket_name", self.bucket_name)
        if self.use_regex and not self.wildcard_match:
            try:
                re.compile(key)
            except re.error as error:
                raise _arguments.refuse(
                    "bucket_key", key, f"must be a regular expression ({error})"
                ) from None
        elif len(key.encode()) > _MAX_KEY_BYTES:
            raise _arguments.refuse("bucket_key", key, f"may have at most {_MAX_KEY_BYTES} bytes")
        elif re.fullmatch(r"""\[(['"]).*\1\]""", key, re.DOTALL):
            raise _arguments.refuse(
                "bucket_key", key, "needs render_template_as_native_obj=True to be a list"
            )
        return bucket, key

    @property
    def _judges(self) -> bool:
        return self.check_fn is not None

    def _judge(self, answer: Answer, context: Context) -> Any:
        verdict: Any = True
        if self.check_fn is not None:
            parameters = inspect.signature(self.check_fn).parameters.values()
            takes_context = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
            for files in answer.details:
                verdict = verdict and files and self.check_fn(files, **(context if takes_context else {}))
        return verdict
