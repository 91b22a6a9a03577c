"""Run triggers on one loop. Answers each line of input with its own figures, and ends with its input.

Usage: python -m dev.benchmark.runner SIDE SCENARIO RUN WAITS
"""

import asyncio
import gc
import json
import os
import sys
import threading
import time
from typing import Any

import psutil

from airflow_deferral_provider._triggerer.scheduler.group import COALESCE


class TimedLoop(asyncio.SelectorEventLoop):
    """Times its turns in CPU, which other processes do not inflate as they do the clock."""

    longest_turn = _ended = 0.0

    def run_forever(self) -> None:
        self._ended = time.thread_time()
        super().run_forever()

    def _run_once(self) -> None:
        super()._run_once()
        began, self._ended = self._ended, time.thread_time()
        self.longest_turn = max(self.longest_turn, self._ended - began)


class Collections:
    """Times the garbage collector, whose full passes can explain a long turn."""

    longest = _began = 0.0

    def __call__(self, phase: str, _: object) -> None:
        if phase == "start":
            self._began = time.thread_time()
        else:
            self.longest = max(self.longest, time.thread_time() - self._began)


class Runner:
    def __init__(self, side: str, scenario: str, run: str, waits: str) -> None:
        from .triggers import build

        if side == "unbatched":
            from airflow_deferral_provider._backends.object_storage import ObjectStorageSource

            ObjectStorageSource.batch_key = lambda *_: None
        triggers = (build(side, scenario, run, index) for index in range(int(waits)))
        self.stored = [(type(trigger), json.dumps(trigger.serialize()[1])) for trigger in triggers]
        self.loop = TimedLoop()
        self.collections = Collections()
        gc.callbacks.append(self.collections)
        self.tasks: list[asyncio.Task[None]] = []
        self.events: list[Any] = []

    async def start(self, count: int) -> None:
        # So that their first checks fall in one batch, and every run learns the same about a bucket.
        await asyncio.sleep(COALESCE - self.loop.time() % COALESCE)
        for kind, arguments in self.stored[len(self.tasks) : count]:
            self.tasks.append(asyncio.create_task(self._follow(kind(**json.loads(arguments)))))

    async def stop(self) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
        self.tasks.clear()

    async def _follow(self, trigger: Any) -> None:
        try:
            async for event in trigger.run():
                self.events.append(event.payload)
        except Exception as crash:
            self.events.append(repr(crash))

    def obey(self, command: str, count: str = "0") -> dict[str, Any]:
        if command == "start":
            asyncio.run_coroutine_threadsafe(self.start(int(count)), self.loop)
        elif command == "stop":
            asyncio.run_coroutine_threadsafe(self.stop(), self.loop).result()
        elif command == "collect":
            gc.collect()
        process = psutil.Process()
        turn, self.loop.longest_turn = self.loop.longest_turn, 0.0
        collection, self.collections.longest = self.collections.longest, 0.0
        return {
            "at": time.monotonic(),
            "cpu": time.process_time(),
            "rss": process.memory_info().rss,
            "threads": process.num_threads(),
            "fds": process.num_fds(),
            "turn": turn,
            "collection": collection,
            "events": self.events[:3],
        }


def main() -> None:
    # Airflow logs to standard output, which is our channel.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    runner = Runner(*sys.argv[1:])

    def serve() -> None:
        try:
            for line in sys.stdin:
                print(json.dumps(runner.obey(*line.split()), default=repr), file=replies, flush=True)
        finally:
            os._exit(0)

    # A thread answers, because some triggers block the loop for many seconds.
    threading.Thread(target=serve, daemon=True).start()
    runner.loop.run_forever()


if __name__ == "__main__":
    main()
