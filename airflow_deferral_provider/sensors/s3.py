from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from airflow_deferral_provider._backends import descriptions, locations
from airflow_deferral_provider.sensors.matching import MatchingSensor
from airflow_deferral_provider.sources import arguments

if TYPE_CHECKING:
    from airflow_deferral_provider._airflow.sdk import Context
    from airflow_deferral_provider._backends.conditions import S3Condition
    from airflow_deferral_provider.sources import Answer


class _S3Hook:
    """A class attribute that imports the amazon provider only when it is read."""

    def __get__(self, instance: object, owner: type) -> Any:
        try:
            from airflow.providers.amazon.aws.hooks.s3 import S3Hook
        except ImportError as error:  # tools that go through a class's attributes expect no other error
            raise AttributeError(f"aws_hook_class needs the s3 extra: {error}") from None
        return S3Hook


class S3KeySensor(MatchingSensor):
    """
    Waits for objects in S3, and returns the bucket, key, size, ETag and time of each.

    It also takes ``min_size``, ``min_count``, ``newer_than`` and ``quiet_period``.

    :param bucket_key: a key, an ``s3://`` URL, or a list of them, all of which must be there.
    :param bucket_name: the bucket, unless ``bucket_key`` is a URL.
    :param wildcard_match: the key is a Unix wildcard pattern.
    :param use_regex: the key is a regular expression, matched from the start of each object's key.
    :param check_fn: given the matches of each key as a list of dicts, says whether they will do. With
        ``**kwargs`` it also gets the context.
    :param metadata_keys: what those dicts hold: ``Size`` and ``Key`` by default, ``["*"]`` for everything.
    :param forbidden_means_missing: take 403 for "not there yet", as S3 answers a role that may not list.
    :param aws_conn_id: the AWS connection. None, "" or a missing ``aws_default``, means the default chain.
    :param region_name: overrides the connection's region.
    :param verify: False to skip checking certificates, or the path of a CA bundle.
    :param botocore_config: arguments of ``botocore.config.Config``.
    :param region: ignored, as it is by the official sensor.
    """

    template_fields: Sequence[str] = (
        "bucket_key",
        "bucket_name",
        "aws_conn_id",
        "region_name",
        "verify",
        *MatchingSensor.template_fields,
    )
    aws_hook_class: ClassVar[Any] = _S3Hook()
    uncalled_methods = ("_check_key", "_defer")
    source_class = "airflow_deferral_provider._backends.s3:S3Source"
    optional_conn_id = "aws_default"
    _built_hook: Any = None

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
        self.check_fn = arguments.function("check_fn", check_fn)
        self.use_regex = use_regex
        self.metadata_keys = metadata_keys or ["Size", "Key"]
        self.forbidden_means_missing = forbidden_means_missing
        self.aws_conn_id = aws_conn_id
        self._has_no_conn_id = aws_conn_id == ""  # unlike a template that renders to nothing
        self.region_name = region_name
        self.verify = verify
        self.botocore_config = botocore_config
        self.validate_attributes()

    def validate_attributes(self) -> None:
        """Subclasses of the official sensor override this."""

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
        self._built_hook = self.aws_hook_class(**self._hook_parameters)
        return self._built_hook

    def own_hook(self) -> Any:
        from airflow_deferral_provider._airflow.hooks import patched_s3_reads

        # Merely using self.hook, which is cached on the instance, replaces nothing.
        built = self._built_hook
        is_untouched = built is not None and vars(self).get("hook") is built and not patched_s3_reads(built)
        has_own_class = not isinstance(inspect.getattr_static(self, "aws_hook_class"), _S3Hook)
        is_own = has_own_class or self.is_replaced("_hook_parameters", S3KeySensor)
        return self.hook if is_own or (self.is_replaced("hook", S3KeySensor) and not is_untouched) else None

    def condition(self) -> S3Condition:
        if self._match == "exact" and "min_count" in self.match_rules():
            raise arguments.refuse(
                "min_count", self.min_count, "needs wildcard_match or use_regex to be over 1"
            )
        is_ambient = self.aws_conn_id is None or (self._has_no_conn_id and not self.aws_conn_id)
        return {
            "conn_id": None if is_ambient else arguments.text("aws_conn_id", self.aws_conn_id),
            "options": locations.s3_options(self.region_name, self.verify, self.botocore_config),
            "keys": self._keys(),
            "match": self._match,
            "forbidden_means_missing": bool(self.forbidden_means_missing),
            "metadata_keys": arguments.one_or_many("metadata_keys", self.metadata_keys)
            if self.check_fn
            else None,
            **self.match_rules(),
        }

    def describe(self) -> str:
        return descriptions.s3_keys(self._keys()) + self.describe_rules()

    @property
    def _match(self) -> Literal["exact", "wildcard", "regex"]:
        return "wildcard" if self.wildcard_match else "regex" if self.use_regex else "exact"

    def _keys(self) -> list[list[str]]:
        return locations.s3_keys(self.bucket_key, self.bucket_name, self._match)

    def answer_judge(self) -> Callable[[Answer, Context], Any] | None:
        return None if self.check_fn is None else self._check_files

    def _check_files(self, answer: Answer, context: Context) -> Any:
        verdict: Any = True
        for files in answer.details:
            verdict = verdict and self._ask_check_fn(files, context)
        return verdict

    def _accepted_so_far(self, answer: Answer, context: Context) -> list[list[Any]]:
        if self.check_fn is None or not answer.so_far:
            return answer.so_far or []
        keys = zip(answer.so_far, answer.details, strict=True)
        return [matches for matches, files in keys if self._ask_check_fn(files, context)]

    def _ask_check_fn(self, files: list[dict[str, Any]], context: Context) -> Any:
        parameters = inspect.signature(self.check_fn).parameters.values()
        takes_context = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        return files and self.check_fn(files, **(context if takes_context else {}))
