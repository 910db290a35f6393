# WIDIn, C.3: a ResNet-18 from scratch, aligned to CLIP's text tower or trained by cross-entropy.
extends: [shared/cub_painting, shared/clip_text, shared/finetune]

encoders: {image: timm:resnet18, pretrained: false}
# An untrained tower has no statistics to keep. They depend on the number of workers, so that is fixed.
align: {batch_norm: train, workers: 4}

published:
  where: WIDIn, C.3. CUB-Painting, a ResNet-18 from scratch
  rows:
    best: {source: 24.85, target: 15.30}
    linear_probe: {source: 22.45, target: 14.59}
