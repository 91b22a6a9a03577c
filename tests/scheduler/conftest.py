import pytest


@pytest.fixture
def prompt_first_checks():
    """These tests have a clock of their own, so they keep the real pause."""
