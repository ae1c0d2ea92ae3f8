site_name: fetchadd
site_dir: output/manual
theme: readthedocs
strict: true
hooks: [docs/generate.py]
exclude_docs: "*.py"
validation:
  anchors: warn
nav:
  - index.md
  - loops.md
  - gallery.md
  - kernels.md
  - functions.md
  - memory-model.md
  - library.md
  - group-by.md
  - exact.md
  - gradients.md
  - graphs.md
  - checking.md
  - integrations.md
  - speed.md
  - devices.md
  - translation.md
  - limits.md
  - reference.md
  - architecture.md
