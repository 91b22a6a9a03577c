# The linters come from dev/requirements, so their versions are pinned in one place.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, import-linter, mypy and the manual
        entry: dev/test --lint
        language: system
        pass_filenames: false
        always_run: true
