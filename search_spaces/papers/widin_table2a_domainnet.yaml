# WIDIn, Table 2a, on DomainNetMini: a supervised ViT-B/16, fine-tuned to each text tower.
extends: [shared/domainnet_mini, shared/two_text_towers, shared/finetune]

encoders: {image: timm:vit_base_patch16_224.augreg_in1k}

published:
  where: WIDIn, Table 2a. DomainNetMini, a supervised ViT-B/16, fine-tuned
  rows:
    best: {source: 91.99, target: 63.35}
    WIDIn, BERT: {source: 93.64, target: 64.75}
    linear_probe: {source: 86.94, target: 56.41}
