"""The list of a deployment's waits, which the Waits page and the ``waits`` command show."""
