# BenchMD's whole table: seven sources by pretraining method by five transfer settings, with the reference's seed 0.
# Each cell is also scored on those of its modality's targets that are on disk, and a source's five settings share one
# pretraining. This needs GPUs, and the resources are guesses. For the reference's own ECG labels, see `label_files`.
axes:
  benchmark: benchmd
  recipe: paper
  dataset: &sources [ptbxl, shhs, mimic_cxr, vindr_mammo, isic2019, messidor2, lidc_idri]
  pretrain: &methods [scratch, emix, shed, mae]
  labels: &budgets [8, 64, 256, full]  # per class, for finetuning
  backend: &both [pytorch, mindspore]
  device: cuda
  curves: false  # the grid's own report compares its cells
  mem_mb: 32000
  runtime: 2880
include:
  - {transfer: linear, dataset: *sources, pretrain: *methods, backend: *both}
  # ImageNet weights are for 2D images alone.
  - {pretrain: imagenet, dataset: &images [mimic_cxr, vindr_mammo, isic2019, messidor2], labels: *budgets, backend: *both}
  - {pretrain: imagenet, dataset: *images, transfer: linear, backend: *both}
