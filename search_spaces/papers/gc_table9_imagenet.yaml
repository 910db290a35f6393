# GC-CLIP, Table 9, on ImageNet.
extends: shared/gc_variants

data: {dataset: imagenet}

published:
  where: GC-CLIP, Table 9. ImageNet, CLIP ViT-B/32, category prompts
  rows:
    best: {source: 59.84}
    guided, random crops: {source: 59.46}
    guided: {source: 58.95}
    random crops: {source: 59.31}
    whole image: {source: 58.79}
