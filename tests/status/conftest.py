import pytest

from airflow_deferral_provider.sources import Answer
from tests.status.board import ANSWERS


@pytest.fixture(autouse=True)
def empty_board():
    ANSWERS.clear()
    ANSWERS["*"] = Answer.not_yet("empty")
