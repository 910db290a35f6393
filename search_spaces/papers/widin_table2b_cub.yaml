# WIDIn, Table 2b, on CUB-Painting: a MoCo ViT-B/16, fine-tuned to each text tower.
# It needs MoCo v3's checkpoint: --set encoders.image_weights=FILE
extends: widin_table2a_cub

encoders: {image: timm:vit_base_patch16_224, image_weights: moco-v3-vit-b.pth.tar, allow_pickle: true}

published:
  where: WIDIn, Table 2b. CUB-Painting, a MoCo ViT-B/16, fine-tuned
  rows:
    best: {source: 88.44, target: 59.18}
    WIDIn, BERT: {source: 85.12, target: 57.85}
    linear_probe: {source: 78.10, target: 54.41}
