# Real sets that anyone can download, with three seeds where a run is short. reports/reference/ holds the results.
axes:
  benchmark: medmnist
  dataset: breastmnist
  backend: &both [pytorch, mindspore]
  seed: [0, 1, 2]
  threads: 1  # so that cells run side by side
  parity: false  # each cell has its twin here
  timing: false
include:
  - {dataset: pneumoniamnist, backend: pytorch, seed: [0, 1, 2]}
  - {dataset: pneumoniamnist, backend: mindspore}
  - {dataset: vesselmnist3d, backend: *both}
  - {dataset: breastmnist, model: facebook/dinov2-small, backend: *both}
  - {benchmark: openmedia, task: classification, dataset: breastmnist, backend: *both}
  - {benchmark: openmedia, task: [segmentation2d, ellipse], dataset: hc18-208, backend: *both}
  - {benchmark: openmedia, task: segmentation3d, dataset: msd_hippocampus, backend: *both}
  - {benchmark: openmedia, task: detection, dataset: bccd, backend: *both}
  - {benchmark: benchmd, dataset: ptbxl-500, curves: false, backend: *both}
  - {benchmark: benchx, task: segmentation, dataset: covid_cxr-82, model: [auto, timm/resnet18.a1_in1k], curves: false, backend: *both}
  - {benchmark: medvision, task: TL, dataset: hc18-208, backend: *both}
