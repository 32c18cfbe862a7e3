# The BenchMD figures of docs/performance.md. Add `labels: [8, 64, 256, full]` for label-efficiency curves.
axes:
  benchmark: benchmd
  dataset: ptbxl-500
  backend: [pytorch, mindspore]
  pretrain: [shed, scratch, emix, mae]
  transfer: [finetune, linear]
  threads: 1  # so that cells run side by side
  curves: false  # the grid's own report compares its cells
