# GC-CLIP, Table 3, on CUB, with category prompts.
extends: shared/gc_table3

data: {dataset: cub, targets: []}

published:
  where: GC-CLIP, Table 3. CUB, category prompts
  rows:
    best: {source: 53.12}
    ViT-B/32, guided, random crops: {source: 53.12}
    ViT-B/32, guided: {source: 52.40}
    ViT-B/32, random crops: {source: 52.45}
    ViT-B/32, whole image: {source: 51.83}
    ViT-B/16, guided, multi-margin: {source: 57.30}
    ViT-B/16, guided, random crops: {source: 56.78}
    ViT-B/16, guided: {source: 56.09}
    ViT-B/16, random crops: {source: 56.89}
    ViT-B/16, whole image: {source: 56.51}
    ViT-L/14, guided, multi-margin: {source: 63.63}
    ViT-L/14, guided, random crops: {source: 63.24}
    ViT-L/14, guided: {source: 62.96}
    ViT-L/14, random crops: {source: 63.32}
    ViT-L/14, whole image: {source: 63.08}
    DataComp L/14, guided, multi-margin: {source: 86.19}
    DataComp L/14, guided, random crops: {source: 85.99}
    DataComp L/14, guided: {source: 85.85}
    DataComp L/14, random crops: {source: 86.07}
    DataComp L/14, whole image: {source: 85.57}
