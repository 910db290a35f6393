# WIDIn, Table 13 and D.5: which two modules train together, and LADS's direction loss in place of MSE.
extends: shared/cub_painting

compare:
  label: each module apart
  rows:
    projector with classifier: {widin: {schedule: projector+classifier}}
    projector with disentangler: {widin: {schedule: projector+disentangler}}
    disentangler with classifier: {widin: {schedule: disentangler+classifier}}
    direction loss: {loss: {feature_kind: direction}}

published:
  where: WIDIn, Table 13 and D.5, and Table 1 for the modules apart. CUB-Painting, CLIP ViT-L/14
  rows:
    best: {source: 87.47, target: 68.76}
    projector with classifier: {source: 87.21, target: 67.25}
    projector with disentangler: {source: 86.37, target: 64.82}
    disentangler with classifier: {source: 86.76, target: 66.10}
    direction loss: {source: 86.81, target: 66.42}
