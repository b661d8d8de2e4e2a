site_name: hemseg
strict: true
validation:
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}
hooks: [docs/site.py]
exclude_docs: |
  site.py
  __pycache__/
watch: [hemseg, README.md]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            # Parameters are written as "name : what it is", with their types in the signature.
            extensions: [docs/site.py:ShortParameters]
            docstring_section_style: list
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
