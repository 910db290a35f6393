# The search whose trials are in trials.csv: cub.yaml over five keys, for 60 epochs.
extends: cub
projector: {epochs: 60}
head: {epochs: 60, standardise: false, disentangler_decay: null}
search:
  space:
    projector.lr: {loguniform: [2e-4, 2e-2]}
    head.lr: {loguniform: [3e-5, 3e-3]}
    projector.class_temperature: null
    head.disentangler_decay: null
    head.scale: null
