"""How an operator that waits for a job is made to use its own official trigger."""
