name: stored
data:
  layout: folders
  root: /tmp/widin-example/images
  source: photo
encoders:
  image: hf:/tmp/widin-example/clip
  precision: int8
method: ridge
restyle:
  train_views: 1
  train_families:
  - camera
members:
- weight: 1.0
- weight: 1.0
  changes:
    method: lda
    restyle.train_views: 0
search:
  trials: 2
  select: cross_val
  space:
    ridge.penalty:
      loguniform:
      - 0.1
      - 1.0
compare:
  baselines: []
  seeds: 1
refit: true
