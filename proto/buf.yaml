version: v2
lint:
  use:
    - STANDARD
  # That protocol's names are not this project's to choose.
  ignore:
    - inference
