# WIDIn, Table 8, with a frozen MoCo ViT-B/16.
# It needs MoCo v3's checkpoint: --set encoders.image_weights=FILE
extends: [shared/cub_painting, shared/two_text_towers]

encoders: {image: timm:vit_base_patch16_224, image_weights: moco-v3-vit-b.pth.tar, allow_pickle: true}
align: {mode: linear}

published:
  where: WIDIn, Table 8. CUB-Painting, a frozen MoCo ViT-B/16
  rows:
    best: {source: 75.49, target: 39.51}
    WIDIn, BERT: {source: 72.94, target: 35.77}
    linear_probe: {source: 53.18, target: 25.66}
