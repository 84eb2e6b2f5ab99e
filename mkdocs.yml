site_name: reshuffle
site_description: "Shuffling gradient methods: compiled SGD without replacement, with certified answers"
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_source: false
            show_root_toc_entry: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Guides:
      - files.md
      - scores.md
      - auto.md
      - paths.md
      - counts.md
      - networks.md
      - sklearn.md
      - streams.md
      - large-data.md
      - pytorch.md
      - audit.md
      - compare.md
      - forecast.md
      - extending.md
  - Reference:
      - solving.md
      - orders.md
      - schedules.md
      - methods.md
      - model-file.md
      - api.md
      - benchmarks.md
  - Theory:
      - theory.md
      - nguyen-tran.md
      - ahn-sra.md
