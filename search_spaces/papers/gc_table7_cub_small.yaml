# GC-CLIP, Tables 7 and 8, on CUB-SM, with category prompts.
extends: shared/gc_table7

data: {dataset: cub, targets: [], max_object_size: 0.2}

published:
  where: GC-CLIP, Tables 7 and 8. CUB-SM, CLIP ViT-B/32, category prompts
  rows:
    best: {source: 53.09, similarity: 33.89}
    guided, random crops: {source: 52.81}
    random crops: {similarity: 33.71}
    Single-Pass, multi-margin: {source: 53.09}
    Single-Pass, random crops: {source: 50.22}
