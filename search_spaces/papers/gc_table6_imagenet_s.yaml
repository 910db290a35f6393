# GC-CLIP, Table 6, on ImageNetS919: how often plain CLIP has the right class among its first few.
extends: shared/gc

data: {dataset: imagenet-s}
cropping: {guide: none}
compare: {details: [top_k]}

published:
  where: GC-CLIP, Table 6. ImageNetS919, CLIP ViT-B/32, category prompts
  rows:
    best: {top-1: 63.62, top-5: 88.15, top-10: 92.98}
