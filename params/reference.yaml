# The OpenMedIA figures of docs/performance.md. The comments give what each backend must reach on the test split.
axes:
  benchmark: openmedia
  task: classification  # acc and f1 above the majority guess
  dataset: [breastmnist, kermany_lung_cxr]
  backend: &both [pytorch, mindspore]
  seed: 0
  parity: false  # each cell has its twin here; `make test` and the notebook check parity
include:
  - {task: segmentation2d, dataset: hc18, backend: *both}  # dice 0.96
  - {task: segmentation2d, dataset: kermany_lung_cxr, backend: *both}  # dice 0.92
  - {task: segmentation3d, dataset: msd_hippocampus, model: [unet, unetr], backend: *both}  # U-Net's dice 0.87
  - {task: localization, dataset: bccd, backend: *both}  # pixel_auc 0.88
  - {task: detection, dataset: bccd, backend: *both}  # ap50 0.80
  - {task: ellipse, dataset: hc18, backend: *both}  # dice 0.92
