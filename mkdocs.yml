site_name: shapegam
theme:
  name: readthedocs
  highlightjs: false
extra_css: [wide.css]
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            show_root_heading: true
            show_source: false
            members_order: source
            filters: ["!^_"]
            heading_level: 3
nav:
  - index.md
  - Vignettes:
      - vignettes/1_getting_started.md
      - vignettes/2_diabetes.md
      - vignettes/3_patterns.md
      - vignettes/4_paths.md
      - vignettes/5_convex_regression.md
      - vignettes/6_from_fit_to_use.md
  - Reference:
      - formulas.md
      - surfaces.md
      - curve-options.md
      - survival.md
      - tables.md
      - dask.md
      - answers.md
      - results.md
      - sql.md
      - methods.md
      - noise.md
      - random-effects.md
      - quantiles.md
      - inference.md
      - solvers.md
      - coming-from.md
      - performance.md
      - architecture.md
      - api.md
