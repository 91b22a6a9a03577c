"""A sensor whose source answers what a test has put on the board."""

from airflow_deferral_provider.sensors import BaseDeferrableSensor
from airflow_deferral_provider.sources import Source

#: By a sensor's name, or "*": an answer, an error, or a function that gives one.
ANSWERS = {}


class Board(Source):
    def batch_key(self, condition):
        return "all"

    async def check_many(self, conditions):
        answers = (ANSWERS.get(each["name"], ANSWERS["*"]) for each in conditions)
        return [each() if callable(each) else each for each in answers]


class BoardSensor(BaseDeferrableSensor):
    source_class = Board

    def __init__(self, *, name="a", judge=None, **kwargs):
        super().__init__(**{"task_id": "wait", "timeout": 3600, "poke_interval": 60, **kwargs})
        self.name, self.judge = name, judge

    def condition(self):
        return {"name": self.name}

    def answer_judge(self):
        return self.judge
