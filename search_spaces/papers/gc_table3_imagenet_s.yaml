# GC-CLIP, Table 3, on ImageNetS919, with category prompts.
extends: shared/gc_table3

data: {dataset: imagenet-s}

published:
  where: GC-CLIP, Table 3. ImageNetS919, category prompts
  rows:
    best: {source: 64.66}
    ViT-B/32, guided, random crops: {source: 64.46}
    ViT-B/32, guided: {source: 63.61}
    ViT-B/32, random crops: {source: 64.42}
    ViT-B/32, whole image: {source: 63.62}
    ViT-B/16, guided, multi-margin: {source: 68.94}
    ViT-B/16, guided, random crops: {source: 68.19}
    ViT-B/16, guided: {source: 68.06}
    ViT-B/16, random crops: {source: 68.81}
    ViT-B/16, whole image: {source: 68.60}
    ViT-L/14, guided, multi-margin: {source: 75.71}
    ViT-L/14, guided, random crops: {source: 75.04}
    ViT-L/14, guided: {source: 75.00}
    ViT-L/14, random crops: {source: 75.30}
    ViT-L/14, whole image: {source: 75.15}
    DataComp L/14, guided, multi-margin: {source: 82.36}
    DataComp L/14, guided, random crops: {source: 81.75}
    DataComp L/14, guided: {source: 81.87}
    DataComp L/14, random crops: {source: 82.10}
    DataComp L/14, whole image: {source: 82.05}
