# WIDIn, the last ablation of 6.1: x - t_c as the domain-specific part, with no worded image.
extends: shared/cub_painting

compare:
  rows:
    image less its anchor: {widin: {residual: image}}

published:
  where: WIDIn, 6.1, and Table 1 for WIDIn. CUB-Painting, CLIP ViT-L/14
  rows:
    best: {source: 87.47, target: 68.76}
    image less its anchor: {source: 63.77, target: 48.98}
