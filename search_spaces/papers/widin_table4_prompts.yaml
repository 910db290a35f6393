# WIDIn, Table 4: three ways to train with three prompts.
extends: shared/cub_painting

compare:
  label: one prompt
  rows:
    random: {prompts: {use: mixed, combine: random}}
    aggregated: {prompts: {use: mixed, combine: aggregate}}
    misaligned: {prompts: {use: mixed, combine: misaligned}}

published:
  where: WIDIn, Table 4, and Table 1 for one prompt. CUB-Painting, CLIP ViT-L/14
  rows:
    best: {source: 87.47, target: 68.76}
    random: {source: 87.49, target: 68.84}
    aggregated: {source: 88.51, target: 70.01}
    misaligned: {source: 87.13, target: 68.20}
