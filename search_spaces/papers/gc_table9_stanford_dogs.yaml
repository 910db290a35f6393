# GC-CLIP, Table 9, on Stanford Dogs.
extends: shared/gc_variants

data: {dataset: stanford-dogs}

published:
  where: GC-CLIP, Table 9. Stanford Dogs, CLIP ViT-B/32, category prompts
  rows:
    best: {source: 54.12}
    guided, random crops: {source: 54.73}
    guided: {source: 53.92}
    random crops: {source: 53.43}
    whole image: {source: 52.46}
