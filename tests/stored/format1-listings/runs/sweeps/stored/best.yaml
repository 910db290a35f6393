# Trial 0. Trials were chosen by accuracy on the source's validation split, with ties broken by loss.
# Train it again with: widin-orch run best.yaml
name: stored-best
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
  select: source_val
compare:
  baselines:
  - zero_shot
  seeds: 1
