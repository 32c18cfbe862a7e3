# One network on each framework, device and precision, timed alone. What this machine lacks shows as not run.
axes:
  benchmark: medmnist
  dataset: auto  # BreastMNIST if that is on disk or downloads, and the phantom otherwise
  backend: [pytorch, mindspore]
  device: [cpu, cuda, ascend]
  precision: [float32, bfloat16]
  batch_size: [16, 32, 128]  # for training; inference is timed at this size too, beside 1, 8 and 32
  timing: true
