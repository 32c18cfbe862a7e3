# `make reproduce`: one real cell of each benchmark, on both frameworks. The report compares each with the reference.
axes:
  benchmark: medmnist
  dataset: breastmnist
  backend: &both [pytorch, mindspore]
  threads: 1  # so that cells run side by side
  parity: false  # each cell has its twin here
  timing: false
include:
  - {benchmark: openmedia, task: segmentation2d, dataset: hc18-208, backend: *both}
  - {benchmark: benchmd, dataset: ptbxl-500, curves: false, backend: *both}
  - {benchmark: benchx, task: segmentation, dataset: covid_cxr-82, curves: false, backend: *both}
  - {benchmark: medvision, task: TL, dataset: hc18-208, backend: *both}
# For data that are not on disk and do not download. These are cells of phantoms.yaml.
otherwise:
  - {benchmark: openmedia, dataset: phantom, epochs: 12}
  - {benchmark: benchmd, dataset: phantom, modality: ecg, pretrain_steps: 10, transfer: linear}
  - {benchmark: medvision, dataset: phantom, epochs: 8}
  - {dataset: phantom}
