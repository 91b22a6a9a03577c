"""The process that forks helpers, so that they share one import of Airflow. It runs no DAG's code."""

from __future__ import annotations

import gc
import json
import os
import socket
import sys
from functools import partial

from airflow_deferral_provider._helpers import container
from airflow_deferral_provider._helpers.fork_server import ForkServer, Prepare

#: Importing Airflow takes about this much.
_NEEDED_MIB = 250


def _warm_up(max_mib: float) -> Prepare:
    """An error is kept for the helpers to report, since nobody reads this process's output."""
    try:
        if (spare := container.spare_mib()) is not None and spare < _NEEDED_MIB:
            raise MemoryError(container.TOO_FULL)
        from airflow_deferral_provider._helpers import helper

        return helper.warm_up(max_mib)
    except Exception as error:
        report = json.dumps({"unable": f"{type(error).__name__}: {error}"}).encode()

    def refuse(channel: socket.socket) -> None:
        channel.makefile("rb").readline()
        channel.sendall(report + b"\n")

    return lambda requests: partial(ForkServer(requests, max_mib, refuse).run)


if __name__ == "__main__":
    triggerer, max_mib = int(sys.argv[1]), float(sys.argv[2])
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    prepare = _warm_up(max_mib)
    gc.freeze()  # or each helper's first collection would copy every page that it shares
    ForkServer(requests, max_mib, prepare, last_resort=True).run(triggerer)
    os._exit(0)
