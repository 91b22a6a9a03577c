site_name: airflow-deferral-provider

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  font: false  # It would be fetched from another host.
  features: [content.code.copy, navigation.footer]

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: sphinx
            extensions: [griffe_sphinx]  # Reads the `#:` comments on attributes.
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/installing.md
      - guides/any-sensor.md
      - guides/job-operators.md
      - guides/rolling-out.md
      - guides/waits.md
      - guides/recipes.md
      - guides/asset-watchers.md
      - guides/extending.md
      - guides/testing.md
      - guides/operations.md
  - Reference:
      - reference/terms.md
      - Sensors:
          - reference/sensors/index.md
          - reference/sensors/external-task.md
          - reference/sensors/s3-key.md
          - reference/sensors/object-storage.md
          - reference/sensors/file.md
          - reference/sensors/audit-table.md
          - reference/sensors/sql.md
          - reference/sensors/http.md
          - reference/sensors/http-job.md
          - reference/sensors/redis-key.md
          - reference/sensors/date-time.md
          - reference/sensors/check.md
          - reference/sensors/complete-data.md
          - reference/sensors/databases.md
      - reference/contract.md
      - reference/differences.md
      - reference/configuration.md
      - Commands:
          - reference/commands.md
          - reference/audit.md
          - reference/migrate.md
          - reference/burn.md
      - reference/waits-api.md
      - reference/api.md
  - Internals:
      - internals/architecture.md
      - internals/performance.md
