"""Ways to reach a database, shared by the SQL and audit-table sources."""
