# A classifier for domains that it has not seen. It runs on a laptop.
#
#   widin-orch sweep auto --set data.root=my-images --set data.source=photo
#
# It starts from a fixed ensemble, which the search changes only where cross-validation on the source
# shows a gain beyond noise. No target image is seen.

# `--set encoders.image=NAME` sets these aside. An image tower without a text tower is then aligned with the first one's.
candidates:
  dinov2: {image: "hf:facebook/dinov2-small", text: "hf:sentence-transformers/all-MiniLM-L6-v2", align: linear}
  siglip2: {image: "hf:google/siglip2-base-patch16-224"}
encoders: {precision: fast}

# Each encoder gets these heads. Camera views help on some shifts and harm on others, so only the first has them.
method: lda
members:
  - {weight: 1}
  - {weight: 1, changes: {restyle.train_views: 0}}
  - {weight: 0.25, changes: {method: widin, restyle.train_views: 0}}
restyle: {train_views: 2, train_families: [camera]}
blend: {zero_shot: 0.67, check_names: true}
refit: true

# WIDIn is trained once a fold, so on a CPU it has no projector, and a small head that learns fast.
widin: {residual: image}
head: {steps: 300, lr: 1e-3, hidden: 128}

search:
  trials: 6
  select: cross_val
  balance: true
  space:
    lda.shrinkage: {uniform: [0.1, 0.9]}

compare:
  baselines: [zero_shot, linear_probe]
  seeds: 1  # Only WIDIn's small share depends on the seed.
