"""
How a wait ends: the rules of ``docs/reference/contract.md``, as frozen records and pure functions.

Nothing here imports Airflow, does I/O or reads a clock. All times are seconds since the epoch. Read
``records``, then ``worker`` (after each poke), ``deferral`` (what a trigger is told) and ``trigger``.
"""
