# As the first release had it. Only sweeps that it began read this file.
extends: auto

data: {layout: digits}
encoders: {image_size: 112}
align: {workers: 2}

method: widin
restyle: {train_views: 2}
projector: {epochs: 1}
prompts:
  sets:
    plain: ["the image of {a} {class}"]
    digit: ["the digit {class}"]

search:
  trials: 12
  space:
    restyle.train_views: null
    prompts.use: {choice: [plain, digit]}
    projector.lr: {loguniform: [2e-4, 2e-2], when: {method: widin}}
    loss.class_alignment: {uniform: [0.25, 2], when: {method: widin}}

compare: {seeds: 1}
