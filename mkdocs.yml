site_name: keras_gesture
site_description: A Keras 3 model zoo for gesture recognition in video.
use_directory_urls: false
exclude_docs: |
  /*.py
  __pycache__/
hooks: [docs/hooks.py]
extra_css: [extra.css]

theme:
  name: readthedocs # Bundles its fonts and scripts.
  highlightjs: false # It would load from a CDN; Pygments highlights at build time.

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 2 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: ["docs/hooks.py:RuntimeApiExtension"]
            docstring_style: google
            # Docstrings also list the arguments that `**kwargs` forwards.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

# index.md, changelog.md, api/ and applications/ are added by docs/hooks.py.
nav:
  - Home: index.md
  - quickstart.md
  - studio.md
  - Guides:
      - data.md
      - datasets.md
      - hands.md
      - models.md
      - gesturenet.md
      - fusion.md
      - training.md
      - transfer.md
      - evaluation.md
      - live.md
      - export.md
      - web.md
      - weights.md
      - performance.md
      - ops.md
  - Reference:
      - Python API:
          - Index: api.md
          - api/kg.md
          - api/kg.applications.md
          - api/kg.data.md
          - api/kg.data.synthetic.md
          - api/kg.explain.md
          - api/kg.hands.md
          - api/kg.layers.md
          - api/kg.ops.md
          - api/kg.runtime.md
          - api/kg.streaming.md
          - api/kg.training.md
          - api/kg.weights.md
      - cli.md
      - configuration.md
      - Model cards:
          - applications/gesturenet/rgb.md
          - applications/gesturenet/depth.md
          - applications/gesturenet/rgbd.md
          - applications/gesturenet/README.md
          - applications/handnet/gestures.md
          - applications/handnet/README.md
      - measurements.md
      - limits.md
  - Project:
      - contributing.md
      - changelog.md
