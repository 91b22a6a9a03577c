"""
What runs in the processes that poke for the triggerer, where a user's code can do no harm to it.

The first process (``__main__``) has imported Airflow, and forks each ``helper``. A helper parses DAG files,
and forks once more for each poke. ``_triggerer.helpers`` is the other end of their sockets.
"""
