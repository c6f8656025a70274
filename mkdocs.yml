site_name: udvla-bench
site_dir: build/manual
strict: true
use_directory_urls: false
exclude_docs: |
  hooks.py
  __pycache__/
theme: { name: readthedocs, highlightjs: false }
hooks: [docs/hooks.py]
markdown_extensions: [pymdownx.superfences]
validation: { anchors: warn }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [harness]
          options: { heading_level: 3, show_root_heading: true, show_root_full_path: false, show_source: false }
nav:
  - Start: [index.md, tutorial.md, glossary.md, limits.md]
  - Evaluating: [running.md, plugins.md, servers.md, robustness.md, races.md, studies.md, clusters.md]
  - Benchmarks: [calvin.md, libero.md, widowx.md, tabletop.md]
  - Models: [udvla.md, univla.md, lerobot.md, training.md, ablations.md, demonstrations.md]
  - Results: [statistics.md, tables.md, performance.md]
  - Project: [reference.md, records.md, architecture.md, changelog.md, contributing.md]
