# WIDIn, Table 6, on CUB-Painting: classifying the worded image t_x itself.
extends: shared/cub_painting

compare:
  rows:
    worded image: {widin: {classify_from: worded}}

published:
  where: WIDIn, Table 6, and Table 1 for WIDIn. CUB-Painting, CLIP ViT-L/14
  rows:
    best: {source: 87.47, target: 68.76}
    worded image: {source: 84.43, target: 59.76}
