site_name: calmix
site_description: Train, audit, calibrate and monitor models whose probabilities have to be right.
site_dir: build/manual
use_directory_urls: false # so that the built manual opens from disk, without a server
exclude_docs: _mkdocs/
hooks: [docs/_mkdocs/hooks.py]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # no requests to a font service
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      # The same anchors as on a repository host.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/_mkdocs/signatures.py]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - install.md
      - choosing.md
      - concepts.md
      - Upgrading: repository/CHANGELOG.md
  - Tutorials:
      - tutorials/audit.md
      - tutorials/table.md
      - tutorials/own-loop.md
      - tutorials/fine-tune.md
  - How-to guides:
      - Check a model:
          - how-to/audit-a-model.md
          - how-to/check-a-risk-model.md
          - how-to/censored-outcomes.md
          - how-to/check-subgroups.md
          - how-to/compare-two-models.md
          - how-to/regression-intervals.md
          - how-to/llm-logprobs.md
          - how-to/llm-confidence.md
          - how-to/multi-label.md
          - how-to/gate-a-release.md
          - how-to/monitor-a-model.md
      - Calibrate:
          - how-to/calibrate-a-model.md
          - how-to/multicalibration.md
          - how-to/scikit-learn.md
          - how-to/calibrate-in-pytorch.md
          - how-to/evaluate-in-pytorch.md
      - Train:
          - how-to/train-on-a-table.md
          - how-to/train-on-text.md
          - how-to/train-on-images.md
          - how-to/resume-and-distribute.md
          - how-to/split-data.md
          - how-to/weights-and-clusters.md
          - how-to/compare-methods.md
          - how-to/tune-a-method.md
      - Mixup in your own loop:
          - how-to/mixup-in-pytorch.md
          - how-to/adaptive-mixing.md
          - how-to/losses-and-targets.md
          - how-to/lightning-and-hugging-face.md
          - how-to/extend.md
      - Predict:
          - how-to/make-decisions.md
          - how-to/prediction-sets.md
          - how-to/distribution-shift.md
          - how-to/serve-a-model.md
          - how-to/export-to-onnx.md
  - Reference:
      - cli.md
      - files.md
      - data-checks.md
      - reports.md
      - calibrators.md
      - training.md
      - methods.md
  - Python API:
      - api.md
      - reference/calmix.md
      - reference/calmix.mixing.md
      - reference/calmix.nn.md
      - reference/calmix.integrations.md
      - reference/calmix.metrics.md
      - reference/calmix.calibrators.md
      - reference/calmix.plots.md
  - Background:
      - kernel.md
      - benchmarks.md
      - reproductions.md
      - architecture.md
