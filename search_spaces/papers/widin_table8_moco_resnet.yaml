# WIDIn, Table 8, with a frozen MoCo RN50.
# It needs MoCo v3's checkpoint: --set encoders.image_weights=FILE
extends: [shared/cub_painting, shared/two_text_towers]

encoders: {image: timm:resnet50, image_weights: moco-v3-resnet50.pth.tar, allow_pickle: true}
align: {mode: linear}

published:
  where: WIDIn, Table 8. CUB-Painting, a frozen MoCo RN50
  rows:
    best: {source: 53.4, target: 19.4}
    WIDIn, BERT: {source: 49.53, target: 14.67}
    linear_probe: {source: 49.52, target: 14.17}
