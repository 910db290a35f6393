# GC-CLIP, Table 9, on ImageNetV2.
extends: shared/gc_variants

data: {dataset: imagenet-v2}

published:
  where: GC-CLIP, Table 9. ImageNetV2, CLIP ViT-B/32, category prompts
  rows:
    best: {source: 53.30}
    guided, random crops: {source: 52.94}
    guided: {source: 52.84}
    random crops: {source: 52.21}
    whole image: {source: 51.88}
