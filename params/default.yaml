# `make reproduce`. "auto" is BreastMNIST if that is on disk or downloads, and the phantom otherwise.
axes:
  benchmark: medmnist
  dataset: auto
  backend: [pytorch, mindspore]
  seed: [0, 1, 2]
include:
  - model: logistic
