# GC-CLIP, Table 3, on CUB-SM, with description prompts.
# It needs a JSON file of {class: [phrase, ...]}: --set prompts.descriptions=FILE
extends: gc_table3_cub_small

prompts: {descriptions: descriptions.json}

published:
  where: GC-CLIP, Table 3. CUB-SM, description prompts
  rows:
    best: {source: 52.95}
    ViT-B/32, guided, random crops: {source: 53.09}
    ViT-B/32, guided: {source: 53.38}
    ViT-B/32, random crops: {source: 50.79}
    ViT-B/32, whole image: {source: 50.14}
    ViT-B/16, guided, multi-margin: {source: 59.06}
    ViT-B/16, guided, random crops: {source: 58.78}
    ViT-B/16, guided: {source: 59.35}
    ViT-B/16, random crops: {source: 57.99}
    ViT-B/16, whole image: {source: 56.55}
    ViT-L/14, guided, multi-margin: {source: 62.95}
    ViT-L/14, guided, random crops: {source: 63.96}
    ViT-L/14, guided: {source: 63.31}
    ViT-L/14, random crops: {source: 63.96}
    ViT-L/14, whole image: {source: 63.17}
    DataComp L/14, guided, multi-margin: {source: 87.41}
    DataComp L/14, guided, random crops: {source: 87.19}
    DataComp L/14, guided: {source: 87.19}
    DataComp L/14, random crops: {source: 86.98}
    DataComp L/14, whole image: {source: 86.12}
