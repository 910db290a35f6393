# WIDIn, Table 2a, on CUB-Painting: a supervised ViT-B/16, fine-tuned to each text tower.
extends: [shared/cub_painting, shared/two_text_towers, shared/finetune]

encoders: {image: timm:vit_base_patch16_224.augreg_in1k}

published:
  where: WIDIn, Table 2a. CUB-Painting, a supervised ViT-B/16, fine-tuned
  rows:
    best: {source: 88.33, target: 59.42}
    WIDIn, BERT: {source: 90.97, target: 59.81}
    linear_probe: {source: 83.28, target: 57.47}
