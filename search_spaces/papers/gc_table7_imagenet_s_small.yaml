# GC-CLIP, Tables 7 and 8, on ImageNetS919-SM, with category prompts.
extends: shared/gc_table7

data: {dataset: imagenet-s, max_object_size: 0.2}

published:
  where: GC-CLIP, Tables 7 and 8. ImageNetS919-SM, CLIP ViT-B/32, category prompts
  rows:
    best: {source: 56.00, similarity: 29.71}
    guided, random crops: {source: 56.00}
    random crops: {similarity: 29.39}
    Single-Pass, multi-margin: {source: 55.61}
    Single-Pass, random crops: {source: 54.71}
