# GC-CLIP, Table 3, on CUB-SM, with category prompts.
extends: shared/gc_table3

data: {dataset: cub, targets: [], max_object_size: 0.2}

published:
  where: GC-CLIP, Table 3. CUB-SM, category prompts
  rows:
    best: {source: 53.09}
    ViT-B/32, guided, random crops: {source: 52.81}
    ViT-B/32, guided: {source: 51.44}
    ViT-B/32, random crops: {source: 50.79}
    ViT-B/32, whole image: {source: 49.57}
    ViT-B/16, guided, multi-margin: {source: 57.63}
    ViT-B/16, guided, random crops: {source: 57.12}
    ViT-B/16, guided: {source: 55.97}
    ViT-B/16, random crops: {source: 57.41}
    ViT-B/16, whole image: {source: 55.54}
    ViT-L/14, guided, multi-margin: {source: 63.17}
    ViT-L/14, guided, random crops: {source: 62.73}
    ViT-L/14, guided: {source: 62.16}
    ViT-L/14, random crops: {source: 62.59}
    ViT-L/14, whole image: {source: 62.16}
    DataComp L/14, guided, multi-margin: {source: 86.62}
    DataComp L/14, guided, random crops: {source: 86.04}
    DataComp L/14, guided: {source: 86.26}
    DataComp L/14, random crops: {source: 86.04}
    DataComp L/14, whole image: {source: 85.18}
