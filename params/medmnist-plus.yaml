# MedMNIST+ (Doerrich et al., Scientific Reports 15:7669, 2025): pretrained backbones, as linear probes and fine-tuned.
# This needs GPUs. The recipes are ours, and enlarge small images where the paper pads them: see docs/medmnist.md.
# Add the other 2D sets as you like; these three are those for which the report has the paper's figures.
axes:
  benchmark: medmnist
  dataset: [breastmnist, pneumoniamnist, dermamnist]
  size: [28, 64, 128, 224]
  model:
    [timm/vgg16.tv_in1k, timm/resnet18.a1_in1k, timm/densenet121.ra_in1k, timm/efficientnet_b4.ra2_in1k,
     timm/vit_base_patch16_224.augreg2_in21k_ft_in1k, timm/vit_base_patch16_clip_224.laion2b,
     timm/eva02_base_patch16_clip_224.merged2b, timm/vit_base_patch16_224.dino, facebook/dinov2-small]
  transfer: [linear, finetune]
  input_size: 224
  backend: [pytorch, mindspore]  # MindSpore runs the ResNet, the plain ViTs and DINOv2. The others are "not run"
  seed: [0, 1, 2]
  device: cuda
  mem_mb: 16000
  runtime: 240
