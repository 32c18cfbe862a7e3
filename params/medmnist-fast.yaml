# The accuracy figures of docs/performance.md.
axes:
  benchmark: medmnist
  dataset: [breastmnist, pneumoniamnist, vesselmnist3d]
  recipe: fast
  backend: [pytorch, mindspore]
  seed: [0, 1, 2]
