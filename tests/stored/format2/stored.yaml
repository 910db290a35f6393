data: {root: images, source: photo}
candidates:
  first: {image: "hf:./clip"}
  second: {image: "hf:./other-clip"}
encoders: {precision: fp32}
projector: {epochs: 2}
head: {epochs: 10, lr: 1e-2}
search:
  trials: 3
  heads_per_projector: 1
  space:
    head.lr: {loguniform: [1e-3, 1e-1]}
compare: {baselines: [zero_shot], seeds: 1}
