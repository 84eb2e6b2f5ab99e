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
  - Solve:
      - solving.md
      - auto.md
      - paths.md
      - orders.md
      - schedules.md
      - methods.md
      - networks.md
      - extending.md
  - Apply:
      - counts.md
      - sklearn.md
      - streams.md
      - files.md
      - model-file.md
      - large-data.md
      - pytorch.md
  - Study:
      - compare.md
      - forecast.md
      - theory.md
      - nguyen-tran.md
      - ahn-sra.md
  - benchmarks.md
  - api.md
