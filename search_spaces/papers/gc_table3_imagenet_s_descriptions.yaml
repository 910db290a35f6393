# GC-CLIP, Table 3, on ImageNetS919, with description prompts.
# It needs a JSON file of {class: [phrase, ...]}: --set prompts.descriptions=FILE
extends: gc_table3_imagenet_s

prompts: {descriptions: descriptions.json}

published:
  where: GC-CLIP, Table 3. ImageNetS919, description prompts
  rows:
    best: {source: 69.62}
    ViT-B/32, guided, random crops: {source: 69.07}
    ViT-B/32, guided: {source: 68.59}
    ViT-B/32, random crops: {source: 69.15}
    ViT-B/32, whole image: {source: 68.54}
    ViT-B/16, guided, multi-margin: {source: 73.49}
    ViT-B/16, guided, random crops: {source: 72.86}
    ViT-B/16, guided: {source: 72.61}
    ViT-B/16, random crops: {source: 73.17}
    ViT-B/16, whole image: {source: 72.67}
    ViT-L/14, guided, multi-margin: {source: 79.06}
    ViT-L/14, guided, random crops: {source: 78.28}
    ViT-L/14, guided: {source: 78.32}
    ViT-L/14, random crops: {source: 78.65}
    ViT-L/14, whole image: {source: 78.48}
    DataComp L/14, guided, multi-margin: {source: 82.93}
    DataComp L/14, guided, random crops: {source: 82.23}
    DataComp L/14, guided: {source: 82.33}
    DataComp L/14, random crops: {source: 82.82}
    DataComp L/14, whole image: {source: 82.66}
