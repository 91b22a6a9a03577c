"""Deferrable sensors for Apache Airflow."""

from __future__ import annotations

from typing import Any

__all__ = ["__version__", "get_provider_info"]
__version__ = "0.3.0"


def get_provider_info() -> dict[str, Any]:
    """Describe this provider to Airflow, which finds the function through an entry point."""
    from importlib.resources import files

    import yaml

    # Every Airflow process reads this as it starts, so take libyaml where it is there.
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    info: dict[str, Any] = yaml.load(files(__name__).joinpath("provider.yaml").read_bytes(), loader)
    return info
