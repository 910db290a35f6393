name: stored
data:
  root: /tmp/widin-example/images
  source: photo
encoders:
  image: hf:/tmp/widin-example/clip
  precision: fp32
projector:
  epochs: 2
head:
  lr: 0.01
  epochs: 10
restyle:
  train_views: 1
search:
  trials: 3
  heads_per_projector: 1
  space:
    head.lr:
      loguniform:
      - 0.001
      - 0.1
compare:
  baselines:
  - zero_shot
  seeds: 1
