# GC-CLIP, Table 9, on ImageNet-A.
extends: shared/gc_variants

data: {dataset: imagenet-a}

published:
  where: GC-CLIP, Table 9. ImageNet-A, CLIP ViT-B/32, category prompts
  rows:
    best: {source: 31.97}
    guided, random crops: {source: 31.81}
    guided: {source: 31.41}
    random crops: {source: 29.28}
    whole image: {source: 29.37}
