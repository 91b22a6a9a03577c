"""
Runs users' code in processes that the triggerer can kill. What comes back is only a hint for a worker.

In the triggerer, ``source`` takes a helper from the ``pool`` for each poke and answers its ``look_ups``.
The ``nursery`` is one process that has imported Airflow, forks each ``helper``, and ends it.
``order`` is what a worker leaves for them.
"""
