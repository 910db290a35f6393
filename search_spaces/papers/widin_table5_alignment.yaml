# WIDIn, Table 5: the loss that ties a worded image to its own embedding.
extends: shared/cub_painting

compare:
  label: contrastive
  rows:
    supervised contrastive: {loss: {instance_kind: supervised}}
    none: {loss: {instance_kind: none}}

published:
  where: WIDIn, Table 5. CUB-Painting, CLIP ViT-L/14
  rows:
    best: {source: 87.47, target: 68.76}
    supervised contrastive: {source: 87.11, target: 67.54}
    none: {source: 86.42, target: 67.12}
