site_name: congeal
strict: true
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Tutorials:
      - tutorial-inspection.md
      - tutorial-microscopy.md
      - tutorial-classifier.md
  - Guides:
      - align.md
      - find.md
      - inspect.md
      - register.md
      - volumes.md
      - microscopy.md
      - stitch.md
      - nonrigid.md
      - compare.md
      - report.md
      - napari.md
      - verdicts.md
      - errors.md
      - classifiers.md
      - scale.md
  - Reference:
      - command-line.md
      - python.md
      - networks.md
      - api.md
      - conventions.md
      - formats.md
      - limits.md
      - glossary.md
  - Background:
      - how-it-works.md
      - figures.md
      - papers.md
      - developing.md
