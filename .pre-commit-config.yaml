# `make hooks` installs these. They run the tools in .venv, so they agree with `make lint`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^tilebasic/.*\.py$
        pass_filenames: false
      - id: layers
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: ^(tilebasic/.*\.py|pyproject\.toml)$
        pass_filenames: false
      - id: reference
        name: generated reference pages
        entry: .venv/bin/python docs/generate.py
        language: system
        files: ^(tilebasic/builtins/|stdlib/|docs/(generate\.py|builtins\.md|library\.md))
        pass_filenames: false
