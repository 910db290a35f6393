# GC-CLIP, Table 9, on ImageNet-R.
extends: shared/gc_variants

data: {dataset: imagenet-r}

published:
  where: GC-CLIP, Table 9. ImageNet-R, CLIP ViT-B/32, category prompts
  rows:
    best: {source: 66.67}
    guided, random crops: {source: 65.99}
    guided: {source: 65.47}
    random crops: {source: 66.24}
    whole image: {source: 65.26}
