"""What runs in the triggerer. Start at ``loop``, which leaves every decision to ``_contract``."""
