"""Asks AWS for the one-time token with which Amazon MWAA lets a user log in."""

from __future__ import annotations

import logging
from typing import NamedTuple

from airflow_deferral_provider.cli._report import Misuse, printable


class Ticket(NamedTuple):
    url: str
    #: It lasts for a minute.
    token: str
    is_airflow_2: bool


def ticket_for(environment: str, timeout: float) -> Ticket:
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise Misuse("--mwaa needs boto3: pip install 'airflow-deferral-provider[s3]'") from None
    logging.getLogger("botocore").setLevel(logging.WARNING)  # Under Airflow it logs where its keys are.
    try:
        client = boto3.Session().client("mwaa", config=Config(connect_timeout=timeout, read_timeout=timeout))
        version = client.get_environment(Name=environment)["Environment"]["AirflowVersion"]
        reply = client.create_web_login_token(Name=environment)
    except (BotoCoreError, ClientError) as error:
        cause = printable(str(error)).rstrip(".")
        raise Misuse(
            f"AWS gave no login for the MWAA environment {environment!r}: {cause}. "
            "Check the name, AWS_PROFILE and AWS_DEFAULT_REGION, and that you are allowed "
            "airflow:GetEnvironment and airflow:CreateWebLoginToken."
        ) from None
    return Ticket(f"https://{reply['WebServerHostname']}", reply["WebToken"], version.startswith("2."))
