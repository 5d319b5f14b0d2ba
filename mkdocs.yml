site_name: ptheta
site_dir: build/site
strict: true
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Which model: index.md
  - Guides:
      - tables.md
      - classifiers.md
      - sequences.md
      - text.md
      - images.md
      - evaluation.md
      - information.md
      - scale.md
      - coming-from.md
  - Reference:
      - models.md
      - deep-models.md
      - command-line.md
      - api.md
      - file-format.md
      - limits.md
      - privacy.md
  - benchmarks.md
  - architecture.md
