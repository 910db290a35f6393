# Train on typeset digits; test on handwritten digits and on digits over photographs.
# It downloads two small models (180 MB) and no data.
name: quickstart

data: {layout: digits}

encoders:
  image: hf:facebook/dinov2-small
  image_size: 112
  text: hf:sentence-transformers/all-MiniLM-L6-v2

align: {mode: linear, workers: 2}

method: widin
prompts:
  sets:
    plain: ["the image of {a} {class}"]
    digit: ["the digit {class}"]
projector: {epochs: 3}

search:
  trials: 8
  space:
    projector.lr: {loguniform: [2e-4, 2e-2]}
    head.lr: {loguniform: [3e-5, 3e-3]}
    loss.class_alignment: {uniform: [0.25, 2]}
    prompts.use: {choice: [plain, digit]}

compare:
  baselines: [zero_shot, linear_probe]
  seeds: 1
