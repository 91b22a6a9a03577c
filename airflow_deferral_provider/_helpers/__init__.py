"""
What runs in the processes that poke for the triggerer, where a user's code can be killed.

The ``fork_server`` has imported Airflow. It forks each ``helper``, and ends it. ``_triggerer.helpers`` is the
other end of their sockets.
"""
