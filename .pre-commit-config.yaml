# The hooks run in hatch's environment, so that they have CI's versions of the tools.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: hatch run ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: hatch run ruff format --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: lint
        name: hatch run lint
        entry: hatch run lint
        language: system
        pass_filenames: false
        stages: [pre-push]
default_install_hook_types: [pre-commit, pre-push]
