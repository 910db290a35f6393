# Trial 2. Trials were chosen by accuracy on the source's validation split, with ties broken by loss.
# Train it again with: widin-orch run best.yaml
name: stored-best
data:
  root: /tmp/widin-example/images
  source: photo
encoders:
  image: hf:/tmp/widin-example/clip
  text:
  image_size:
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
members:
- weight: 0.545
  changes: {}
- weight: 0.455
  changes:
    candidate: second
    head.lr: 0.08839874534247044
projector:
  epochs: 2
head:
  lr: 0.013385298778232689
  epochs: 10
search:
  select: source_val
compare:
  baselines:
  - zero_shot
  seeds: 1
