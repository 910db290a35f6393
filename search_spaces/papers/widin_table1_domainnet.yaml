# WIDIn, Table 1, on DomainNetMini.
extends: shared/domainnet_mini

prompts:
  zero_shot: ["a photo of a {class}", "an image of a {class}"]
compare:
  baselines: [zero_shot, zero_shot_domains, wise, lads, linear_probe, mlp]

published:
  where: WIDIn, Table 1. DomainNetMini, CLIP ViT-L/14
  rows:
    best: {source: 97.08, target: 96.01}
    zero_shot: {source: 93.49, target: 95.94}
    zero_shot_domains: {source: 93.24, target: 96.01}
    wise: {source: 95.19, target: 93.68}
    lads: {source: 95.33, target: 95.21}
    linear_probe: {source: 95.03, target: 93.75}
    mlp: {source: 96.33, target: 92.47}
    VQGAN+CLIP: {source: 95.54, target: 93.83}
