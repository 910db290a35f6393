# WIDIn, Table 1, on CUB-Painting, and the global-direction baseline of A.1.
extends: shared/cub_painting

prompts:
  zero_shot: ["a photo of a {class}", "an image of a {class}"]
compare:
  baselines: [zero_shot, zero_shot_domains, wise, lads, global_direction, linear_probe, mlp]

published:
  where: WIDIn, Table 1 and A.1. CUB-Painting, CLIP ViT-L/14, no search
  rows:
    best: {source: 87.47, target: 68.76}
    zero_shot: {source: 60.34, target: 52.84}
    zero_shot_domains: {source: 61.93, target: 54.38}
    wise: {source: 81.74, target: 64.80}
    lads: {source: 86.14, target: 66.18}
    global_direction: {source: 85.93, target: 65.21}
    linear_probe: {source: 85.91, target: 64.33}
    mlp: {source: 86.06, target: 62.32}
