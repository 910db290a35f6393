# GC-CLIP, Table 3, on ImageNetS919-SM, with category prompts.
extends: shared/gc_table3

data: {dataset: imagenet-s, max_object_size: 0.2}

published:
  where: GC-CLIP, Table 3. ImageNetS919-SM, category prompts
  rows:
    best: {source: 56.00}
    ViT-B/32, guided, random crops: {source: 56.00}
    ViT-B/32, guided: {source: 55.18}
    ViT-B/32, random crops: {source: 53.47}
    ViT-B/32, whole image: {source: 52.83}
    ViT-B/16, guided, multi-margin: {source: 59.81}
    ViT-B/16, guided, random crops: {source: 58.35}
    ViT-B/16, guided: {source: 58.65}
    ViT-B/16, random crops: {source: 58.05}
    ViT-B/16, whole image: {source: 57.75}
    ViT-L/14, guided, multi-margin: {source: 66.92}
    ViT-L/14, guided, random crops: {source: 66.54}
    ViT-L/14, guided: {source: 66.02}
    ViT-L/14, random crops: {source: 64.70}
    ViT-L/14, whole image: {source: 64.78}
    DataComp L/14, guided, multi-margin: {source: 71.51}
    DataComp L/14, guided, random crops: {source: 71.04}
    DataComp L/14, guided: {source: 71.04}
    DataComp L/14, random crops: {source: 69.84}
    DataComp L/14, whole image: {source: 69.88}
