package-name: airflow-deferral-provider
name: Deferral
description: Deferrable sensors that hold no worker slot and behave the same in every mode.
versions:
  - 0.3.0
  - 0.2.0
  - 0.1.0

integrations:
  - {integration-name: Amazon S3, tags: [aws]}
  - {integration-name: SQL, tags: [software]}
  - {integration-name: Redis, tags: [software]}
  - {integration-name: HTTP, tags: [protocol]}
  - {integration-name: Object storage, tags: [software]}
  - {integration-name: Standard, tags: [apache]}

sensors:
  - integration-name: Amazon S3
    python-modules: [airflow_deferral_provider.sensors.s3]
  - integration-name: SQL
    python-modules: [airflow_deferral_provider.sensors.audit_table, airflow_deferral_provider.sensors.sql]
  - integration-name: Redis
    python-modules: [airflow_deferral_provider.sensors.redis]
  - integration-name: HTTP
    python-modules: [airflow_deferral_provider.sensors.http]
  - integration-name: Object storage
    python-modules: [airflow_deferral_provider.sensors.object_storage]
  - integration-name: Standard
    python-modules:
      - airflow_deferral_provider.sensors.adopted
      - airflow_deferral_provider.sensors.base
      - airflow_deferral_provider.sensors.check
      - airflow_deferral_provider.sensors.date_time
      - airflow_deferral_provider.sensors.external_task
      - airflow_deferral_provider.sensors.file
      - airflow_deferral_provider.sensors.matching
      - airflow_deferral_provider.sensors.time

operators:
  - integration-name: HTTP
    python-modules: [airflow_deferral_provider.operators.http_job]

triggers:
  - integration-name: Standard
    python-modules:
      - airflow_deferral_provider.triggers.arrivals
      - airflow_deferral_provider.triggers.conditions

task-decorators:
  - name: deferrable_sensor
    class-name: airflow_deferral_provider.sensors.adopted.deferrable_sensor

cli:
  - airflow_deferral_provider.cli.airflow_commands

config:
  deferral:
    description: Options of airflow-deferral-provider. Give workers and triggerers the same values.
    options:
      min_deferral:
        description: >
          Seconds for which a trigger holds its event after the task defers, and the shortest reschedule.
          A task with an adopted job polls it for this long before it defers.
          The scheduler can fail a task that runs again before the executor has reported its last run.
        version_added: 0.1.0
        type: float
        example: ~
        default: "8"
      max_outage:
        description: Seconds for which a source may give no answer before its waits fail.
        version_added: 0.1.0
        type: float
        example: ~
        default: "1800"
      recheck_interval:
        description: >
          Seconds after which a worker pokes for a deferred task, whatever its trigger does.
          With 0, a worker pokes after about an hour, and then at intervals that double.
        version_added: 0.1.0
        type: float
        example: "3600"
        default: "0"
      late_after:
        description: >
          Seconds after which a wait is late, if its sensor has neither late_after nor late_at and does not
          wait for a time. With 0, no such wait is late.
        version_added: 0.3.0
        type: float
        example: "14400"
        default: "0"
      on_late_callback:
        description: The path of a function or a notifier, which is called for a late wait that has none.
        version_added: 0.3.0
        type: string
        example: "alerts.late_wait"
        default: ""
      request_timeout:
        description: Seconds that one request or query may take, unless its sensor has a request_timeout.
        version_added: 0.1.0
        type: float
        example: ~
        default: "60"
      max_concurrent_requests:
        description: >
          Requests in flight on one connection, per triggerer. Databases and Redis stay at three or fewer.
        version_added: 0.1.0
        type: integer
        example: ~
        default: "16"
      max_requests_per_second:
        description: Request rate on one connection, per triggerer. It falls while the server throttles.
        version_added: 0.1.0
        type: float
        example: ~
        default: "1000"
      adopt_sensors:
        description: >
          Sensors that defer with no edit to their DAG, as patterns of class paths. A pattern that begins
          with ! leaves classes out. Give it to DAG processors too.
        version_added: 0.2.0
        type: string
        example: "*, !my_company.sensors.*"
        default: ""
      adopt_operators:
        description: >
          Operators that wait for a job and are to use their official deferral where that is safe, as patterns
          like those of adopt_sensors. A class's full path says that the start of its execute() may be repeated.
        version_added: 0.3.0
        type: string
        example: "*, acme.operators.SparkJob"
        default: ""
      adopt_dags:
        description: The DAGs to which adoption applies, as patterns of their ids.
        version_added: 0.2.0
        type: string
        example: "sales_*"
        default: "*"
      adopt_pools:
        description: >
          Pools whose tasks may be adopted, as patterns of their names. Tasks in any other pool but the
          default one stay as they are, because a deferred task gives up its slot.
        version_added: 0.3.0
        type: string
        example: "sensor*"
        default: ""
      adopt_queues:
        description: >
          Queues whose sensors may be adopted, as patterns of their names. Sensors in any other queue but the
          default one stay as they are, because their pokes would run on the triggerer.
        version_added: 0.3.0
        type: string
        example: "sensor*"
        default: ""
      max_helpers:
        description: Pokes of users' sensors that one triggerer runs at a time, each in a process of its own.
        version_added: 0.2.0
        type: integer
        example: ~
        default: "10"
      max_helper_memory:
        description: MiB of resident memory at which a helper process is killed.
        version_added: 0.2.0
        type: float
        example: ~
        default: "512"
