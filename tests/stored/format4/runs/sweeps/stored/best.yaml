# Trial 0. Trials were chosen by cross-validated accuracy on the source's training and validation images. The spec's own settings stand unless others beat them by more than noise.
# Train it again with: widin-orch run best.yaml
name: stored-best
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
ridge:
  penalty: 0.3
members:
- weight: 1.0
- weight: 1.0
  changes:
    method: lda
    restyle.train_views: 0
search:
  select: cross_val
compare:
  baselines: []
  seeds: 1
origin:
  data:
    photo: a7c76a665cc7fcdf
    sketch: 2a21ef208bf7bdd9
refit: true
