site_name: hierreg
site_description: Hierarchical ridge regression with formulas, in the style of statsmodels
# Pages are files, so that the built site also opens without a server.
use_directory_urls: false
exclude_docs: |
  hooks.py
  templates/
  __pycache__/
hooks:
  - docs/hooks.py
extra_css:
  - style.css

nav:
  - Home: index.md
  - Getting started:
      - tutorial.md
      - coming-from.md
  - "Guides: write the model":
      - formulas.md
      - data.md
      - families.md
      - absorb.md
      - noise.md
  - "Guides: set the shrinkage":
      - penalties.md
      - priors.md
      - lasso.md
      - bias-variance.md
  - "Guides: test and compare":
      - inference.md
      - robust.md
      - margins.md
      - panel.md
      - rankings.md
      - resampling.md
  - "Guides: predict":
      - predictions.md
      - forecasting.md
      - scikit-learn.md
  - "Guides: report and save":
      - reports.md
      - plots.md
      - saving.md
  - "Guides: large problems":
      - crossed.md
      - large-data.md
      - many-responses.md
  - Reference:
      - glossary.md
      - method.md
      - combinations.md
      - limits.md
      - performance.md
      - API:
          - api/models.md
          - api/ridge-results.md
          - api/lasso-results.md
          - api/records.md
          - api/reports.md
          - api/errors.md
  - The project:
      - architecture.md
      - changelog.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      custom_templates: docs/templates
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # Docstrings name the types, and describe like parameters together.
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_symbol_type_heading: true
            show_symbol_type_toc: true
