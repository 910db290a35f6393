# GC-CLIP, Tables 7 and 8, on CUB-SM, with description prompts.
# It needs a JSON file of {class: [phrase, ...]}: --set prompts.descriptions=FILE
extends: gc_table7_cub_small

prompts: {descriptions: descriptions.json}

published:
  where: GC-CLIP, Tables 7 and 8. CUB-SM, CLIP ViT-B/32, description prompts
  rows:
    best: {source: 52.95, similarity: 34.55}
    guided, random crops: {source: 53.09}
    random crops: {similarity: 34.30}
    Single-Pass, multi-margin: {source: 53.45}
    Single-Pass, random crops: {source: 51.51}
