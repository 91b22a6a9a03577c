"""
How a wait ends: the rules of ``docs/reference/contract.md``, as frozen records and pure functions.

Nothing here imports Airflow, does I/O or reads a clock. All times are seconds since the epoch. Read
``records``, then ``worker`` (does a poke end the wait?), ``states`` and ``pause`` (how does it go on?), and
``trigger`` (when is the task woken?).
"""
