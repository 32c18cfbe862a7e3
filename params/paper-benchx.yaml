# BenchX's published protocol. It needs the nine datasets, the authors' checkpoints and GPUs: see docs/benchx.md.
axes:
  benchmark: benchx
  recipe: paper
  device: cuda
  curves: false
  task: classification
  dataset: [nih, vindr, covidx, siim, rsna]
  model: &trained [convirt, gloria, medclip-r50, medclip-vit, medklip, m-flag, mgca-r50, mgca-vit, mrm, refers]
  fraction: [1, 10, 100]
  backend: &both [pytorch, mindspore]
  seed: &seeds [42, 0, 1]
include:
  - {task: segmentation, dataset: &masked [object_cxr, rsna, siim, tbx11k], model: *trained, backend: *both, seed: *seeds}
  - {task: segmentation, dataset: *masked, model: ptunifier, backend: *both, seed: *seeds}
  - {task: report, dataset: iu_xray, model: *trained, backend: *both, seed: *seeds}
  - {task: report, dataset: iu_xray, model: [ptunifier, timm/resnet50.tv_in1k], backend: *both, seed: *seeds}
  - task: retrieval
    dataset: mimic_5x200
    model: [convirt, gloria, medclip-r50, medclip-vit, mgca-r50, mgca-vit, refers]
    backend: *both
