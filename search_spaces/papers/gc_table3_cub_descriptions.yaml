# GC-CLIP, Table 3, on CUB, with description prompts.
# It needs a JSON file of {class: [phrase, ...]}: --set prompts.descriptions=FILE
extends: gc_table3_cub

prompts: {descriptions: descriptions.json}

published:
  where: GC-CLIP, Table 3. CUB, description prompts
  rows:
    best: {source: 54.56}
    ViT-B/32, guided, random crops: {source: 54.47}
    ViT-B/32, guided: {source: 54.07}
    ViT-B/32, random crops: {source: 53.62}
    ViT-B/32, whole image: {source: 53.05}
    ViT-B/16, guided, multi-margin: {source: 59.34}
    ViT-B/16, guided, random crops: {source: 58.99}
    ViT-B/16, guided: {source: 58.70}
    ViT-B/16, random crops: {source: 58.87}
    ViT-B/16, whole image: {source: 57.78}
    ViT-L/14, guided, multi-margin: {source: 64.76}
    ViT-L/14, guided, random crops: {source: 64.88}
    ViT-L/14, guided: {source: 64.67}
    ViT-L/14, random crops: {source: 64.60}
    ViT-L/14, whole image: {source: 64.65}
    DataComp L/14, guided, multi-margin: {source: 86.83}
    DataComp L/14, guided, random crops: {source: 86.62}
    DataComp L/14, guided: {source: 86.57}
    DataComp L/14, random crops: {source: 86.45}
    DataComp L/14, whole image: {source: 86.04}
