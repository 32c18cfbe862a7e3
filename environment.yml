# The same pinned packages as `make setup`, in a conda environment. Create it from the repository's root.
name: medbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -r requirements.txt
      - -e .
