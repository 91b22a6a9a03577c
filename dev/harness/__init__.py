"""Real servers and a real Airflow on loopback, for the tests and the demo."""
