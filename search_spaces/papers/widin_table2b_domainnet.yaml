# WIDIn, Table 2b, on DomainNetMini: a MoCo ViT-B/16, fine-tuned to each text tower.
# It needs MoCo v3's checkpoint: --set encoders.image_weights=FILE
extends: widin_table2a_domainnet

encoders: {image: timm:vit_base_patch16_224, image_weights: moco-v3-vit-b.pth.tar, allow_pickle: true}

published:
  where: WIDIn, Table 2b. DomainNetMini, a MoCo ViT-B/16, fine-tuned
  rows:
    best: {source: 91.55, target: 61.44}
    WIDIn, BERT: {source: 90.81, target: 59.51}
    linear_probe: {source: 83.79, target: 46.07}
