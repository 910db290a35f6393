# GC-CLIP, Table 6, on CUB: how often plain CLIP has the right class among its first few.
extends: shared/gc

data: {dataset: cub, targets: []}
cropping: {guide: none}
compare: {details: [top_k]}

published:
  where: GC-CLIP, Table 6. CUB, CLIP ViT-B/32, category prompts
  rows:
    best: {top-1: 51.83, top-5: 83.62, top-10: 90.63}
