"""What runs on a worker. Start at ``check`` and ``run``, which leaves every decision to ``_contract``."""
