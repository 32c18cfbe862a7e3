# Every ResNet row of MedMNIST v2's tables: 100 epochs on the 28-pixel data. The AutoML rows are not ours to run.
# This needs GPUs. The published scripts fix no seed, so the three seeds are ours, and the resources are guesses.
axes:
  benchmark: medmnist
  recipe: paper
  dataset:
    [pathmnist, chestmnist, dermamnist, octmnist, pneumoniamnist, retinamnist, breastmnist, bloodmnist, tissuemnist,
     organamnist, organcmnist, organsmnist]
  model: [resnet18, resnet18-224, resnet50, resnet50-224]
  backend: &both [pytorch, mindspore]
  seed: &seeds [0, 1, 2]
  device: cuda
  mem_mb: 16000
  runtime: 1440
include:
  - dataset: [organmnist3d, nodulemnist3d, fracturemnist3d, synapsemnist3d]
    model: &volumes [resnet18-2.5d, resnet18-3d, resnet18-acs, resnet50-2.5d, resnet50-3d, resnet50-acs]
    backend: *both
    seed: *seeds
  - dataset: [adrenalmnist3d, vesselmnist3d]
    shape_transform: true
    model: *volumes
    backend: *both
    seed: *seeds
