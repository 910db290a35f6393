# GC-CLIP, Table 5, on ImageNetS919-SM: guided cropping with supervised classifiers.
extends: shared/gc_table5

data: {dataset: imagenet-s, max_object_size: 0.2}

published:
  where: GC-CLIP, Table 5. ImageNetS919-SM, timm's ImageNet classifiers
  rows:
    best: {source: 64.05}
    ViT-B/32, margin 20%, random crops: {source: 65.04}
    ViT-B/32, margin 80%: {source: 62.81}
    ViT-B/32, margin 80%, random crops: {source: 63.84}
    ViT-B/32, whole image: {source: 61.53}
    ViT-B/32, random crops: {source: 62.21}
    ViT-B/16, margin 20%: {source: 68.42}
    ViT-B/16, margin 20%, random crops: {source: 68.85}
    ViT-B/16, margin 80%: {source: 68.51}
    ViT-B/16, margin 80%, random crops: {source: 69.37}
    ViT-B/16, whole image: {source: 68.89}
    ViT-B/16, random crops: {source: 69.37}
    ViT-L/16, margin 20%: {source: 75.92}
    ViT-L/16, margin 20%, random crops: {source: 75.54}
    ViT-L/16, margin 80%: {source: 76.26}
    ViT-L/16, margin 80%, random crops: {source: 76.35}
    ViT-L/16, whole image: {source: 75.62}
    ViT-L/16, random crops: {source: 76.35}
