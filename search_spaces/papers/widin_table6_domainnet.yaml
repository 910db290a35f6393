# WIDIn, Table 6, on DomainNetMini: classifying the worded image t_x itself.
extends: shared/domainnet_mini

compare:
  rows:
    worded image: {widin: {classify_from: worded}}

published:
  where: WIDIn, Table 6, and Table 1 for WIDIn. DomainNetMini, CLIP ViT-L/14
  rows:
    best: {source: 97.08, target: 96.01}
    worded image: {source: 97.00, target: 93.86}
