# GC-CLIP, Table 3, on ImageNetS919-SM, with description prompts.
# It needs a JSON file of {class: [phrase, ...]}: --set prompts.descriptions=FILE
extends: gc_table3_imagenet_s_small

prompts: {descriptions: descriptions.json}

published:
  where: GC-CLIP, Table 3. ImageNetS919-SM, description prompts
  rows:
    best: {source: 60.07}
    ViT-B/32, guided, random crops: {source: 59.08}
    ViT-B/32, guided: {source: 58.61}
    ViT-B/32, random crops: {source: 57.33}
    ViT-B/32, whole image: {source: 55.70}
    ViT-B/16, guided, multi-margin: {source: 64.05}
    ViT-B/16, guided, random crops: {source: 63.32}
    ViT-B/16, guided: {source: 63.28}
    ViT-B/16, random crops: {source: 62.13}
    ViT-B/16, whole image: {source: 61.61}
    ViT-L/14, guided, multi-margin: {source: 69.88}
    ViT-L/14, guided, random crops: {source: 69.41}
    ViT-L/14, guided: {source: 69.07}
    ViT-L/14, random crops: {source: 67.65}
    ViT-L/14, whole image: {source: 67.78}
    DataComp L/14, guided, multi-margin: {source: 71.68}
    DataComp L/14, guided, random crops: {source: 71.25}
    DataComp L/14, guided: {source: 71.25}
    DataComp L/14, random crops: {source: 70.48}
    DataComp L/14, whole image: {source: 70.01}
