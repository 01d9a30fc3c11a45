# `make docs` builds the manual into site/. Neither the build nor the pages use the network.
site_name: Stapes
strict: true
use_directory_urls: false  # so that the pages also open straight from the folder
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CHANGELOG.md, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would come from a CDN; Pygments highlights at build time instead
extra_css: [site.css]

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search: {min_search_length: 2}
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: README.md
  - Tutorial:
      - Train ASR on your own CSV: tutorial.md
      - From rough recordings to a small model: distilling.md
  - How-to guides:
      - evaluating.md
      - pretrained.md
      - corpora.md
      - curating.md
      - checking.md
      - running.md
      - runs.md
      - stages.md
      - steps.md
      - report.md
      - comparing.md
      - recognisers.md
      - zipformer.md
      - attention.md
      - parakeet.md
      - whisper.md
      - features.md
      - training.md
      - steering.md
      - gpu.md
      - resuming.md
      - upgrading.md
      - slurm.md
      - search.md
      - combining.md
      - scoring.md
      - transcribing.md
      - streaming.md
      - export.md
      - text.md
      - translation.md
      - speaking.md
      - switching.md
      - plugins.md
      - new_family.md
  - Explanation:
      - concepts.md
      - architecture.md
  - Reference:
      - settings.md
      - api.md
      - plugin_api.md
      - audio.md
      - formats.md
      - data/README.md
      - results.md
      - performance.md
      - CHANGELOG.md
