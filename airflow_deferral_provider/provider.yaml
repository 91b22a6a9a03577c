package-name: airflow-deferral-provider
name: Deferral
description: Deferrable sensors.
