# As the first release had it. Only sweeps that it began read this file.
encoders:
  image: hf:facebook/dinov2-small
  text: hf:sentence-transformers/all-MiniLM-L6-v2
align: {mode: linear}

method: class_means
blend: {zero_shot: 0.25}
projector: {epochs: 3}
head: {epochs: 20}

search:
  trials: 32
  select: shifted_val
  average: 3
  heads_per_projector: 1
  space:
    method: {choice: [class_means, linear_probe, widin, zero_shot]}
    restyle.train_views: {choice: [0, 2], when: {method: [class_means, linear_probe]}}
    blend.zero_shot: {uniform: [0.25, 0.75], when: {method: [class_means, linear_probe, widin]}}
    linear_probe.weight_decay: {loguniform: [1e-2, 5e-1], when: {method: linear_probe}}
    head.lr: {loguniform: [3e-5, 1e-3], when: {method: widin}}
    head.scale: {uniform: [0, 1], when: {method: widin}}

compare:
  baselines: [zero_shot, linear_probe]
