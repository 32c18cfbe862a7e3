# `make phantoms`: every benchmark and task on both frameworks, as short runs on the phantoms.
axes:
  benchmark: medmnist
  dataset: [phantom, phantom-3d]
  backend: &both [pytorch, mindspore]
  threads: 1  # so that cells run side by side
  parity: false  # each cell has its twin here
  timing: false
include:
  - benchmark: benchx
    dataset: phantom
    task: [report, segmentation, classification, retrieval]
    curves: false
    backend: *both
  - {benchmark: openmedia, dataset: phantom, task: classification, parity: true, timing: true, backend: *both}
  - benchmark: openmedia
    epochs: 12
    dataset: phantom
    task: [segmentation2d, segmentation3d, localization, detection]
    backend: *both
  - {benchmark: openmedia, dataset: phantom, task: ellipse, epochs: 24, backend: *both}
  - benchmark: benchmd
    dataset: phantom
    modality: [ecg, eeg, cxr, mammography, dermatology, fundus, ct]
    pretrain_steps: 10
    transfer: linear
    curves: false
    backend: *both
  - {benchmark: medvision, dataset: phantom, task: [TL, AD, Detection], epochs: 8, backend: *both}
