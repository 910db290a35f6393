# GC-CLIP, Table 5, on ImageNetS919: guided cropping with supervised classifiers.
extends: shared/gc_table5

data: {dataset: imagenet-s}

published:
  where: GC-CLIP, Table 5. ImageNetS919, timm's ImageNet classifiers
  rows:
    best: {source: 77.11}
    ViT-B/32, margin 20%, random crops: {source: 77.99}
    ViT-B/32, margin 80%: {source: 76.91}
    ViT-B/32, margin 80%, random crops: {source: 78.14}
    ViT-B/32, whole image: {source: 76.82}
    ViT-B/32, random crops: {source: 77.71}
    ViT-B/16, margin 20%: {source: 81.08}
    ViT-B/16, margin 20%, random crops: {source: 81.16}
    ViT-B/16, margin 80%: {source: 81.63}
    ViT-B/16, margin 80%, random crops: {source: 81.94}
    ViT-B/16, whole image: {source: 81.72}
    ViT-B/16, random crops: {source: 82.11}
    ViT-L/16, margin 20%: {source: 85.67}
    ViT-L/16, margin 20%, random crops: {source: 85.69}
    ViT-L/16, margin 80%: {source: 86.21}
    ViT-L/16, margin 80%, random crops: {source: 86.37}
    ViT-L/16, whole image: {source: 86.09}
    ViT-L/16, random crops: {source: 86.35}
