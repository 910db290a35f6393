name: stored
data:
  root: /tmp/widin-example/images
  source: photo
encoders:
  image: hf:/tmp/widin-example/clip
  text:
  precision: fp32
  image_weights:
align:
  mode: none
candidates:
  first:
    image: hf:/tmp/widin-example/clip
    image_size:
  second:
    image: hf:/tmp/widin-example/other-clip
    image_size:
candidate: first
projector:
  epochs: 2
head:
  lr: 0.01
  epochs: 10
search:
  trials: 3
  heads_per_projector: 1
  space:
    candidate:
      grid:
      - second
      - first
    head.lr:
      loguniform:
      - 0.001
      - 0.1
compare:
  baselines:
  - zero_shot
  seeds: 1
