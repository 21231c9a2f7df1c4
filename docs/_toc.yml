# The site's navigation. A page that is missing here fails the build.
root: README
subtrees:
  - caption: Start
    entries:
      - file: docs/quick-start
      - file: docs/analyses
      - file: docs/from-r
  - caption: Guides
    entries:
      - file: docs/glm
      - file: docs/mixed
      - file: docs/priors
      - file: docs/weights
      - file: docs/formulas
      - file: docs/after-the-fit
      - file: docs/effects
      - file: docs/checking
      - file: docs/kmr
      - file: docs/mixtures
      - file: docs/large-studies
      - file: docs/custom-targets
  - caption: Models and methods
    entries:
      - file: docs/default-prior
      - file: docs/mixture-model
      - file: docs/sampler
      - file: docs/mixed-sampler
      - file: docs/thinning
      - file: docs/gpu
  - caption: Reference
    entries:
      - file: docs/reference/covey
      - file: docs/api
      - file: docs/file-format
      - file: docs/benchmarks
      - file: CHANGELOG
  - caption: Development
    entries:
      - file: CONTRIBUTING
      - file: docs/architecture
