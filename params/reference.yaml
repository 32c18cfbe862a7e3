# Every real set that we have, with three seeds where a run is short. reports/reference/ holds the results.
axes:
  benchmark: medmnist
  dataset: [breastmnist, pneumoniamnist, vesselmnist3d]
  backend: &both [pytorch, mindspore]
  seed: [0, 1, 2]
  threads: 1  # so that cells run side by side
  parity: false  # each cell has its twin here
  timing: false
include:
  - {benchmark: openmedia, task: classification, dataset: [breastmnist, kermany_lung_cxr], backend: *both}
  - {benchmark: openmedia, task: segmentation2d, dataset: [hc18, kermany_lung_cxr], backend: *both}
  - {benchmark: openmedia, task: segmentation3d, dataset: msd_hippocampus, backend: *both}
  - {benchmark: openmedia, task: [localization, detection], dataset: bccd, backend: *both}
  - {benchmark: openmedia, task: ellipse, dataset: hc18, backend: *both}
  - {benchmark: benchmd, dataset: ptbxl, curves: false, backend: *both}
  - {benchmark: medvision, task: TL, dataset: hc18, backend: *both}
  - {benchmark: benchx, dataset: kermany_lung_cxr, model: &resnet timm/resnet18.a1_in1k, curves: false, backend: *both, seed: [0, 1, 2]}
  - {benchmark: benchx, dataset: kermany_lung_cxr, model: *resnet, task: segmentation, backend: *both}
  - {benchmark: benchx, dataset: covid_cxr_notes, model: [small, *resnet], task: [report, retrieval], backend: *both}
  - {benchmark: benchx, dataset: covid_cxr, model: *resnet, task: segmentation, backend: *both}
