# The classifier that transfers, whichever encoders and methods that takes. It runs on a laptop.
#
#   widin-orch sweep auto --set data.root=my-images --set data.source=photo
#
# Trials are scored on restyled validation images. Each encoder's best few are averaged, and the encoders
# are then mixed. No target image is seen.

# `--set encoders.image=NAME` sets these aside. An image tower without a text tower is then aligned with the first one's.
candidates:
  dinov2: {image: "hf:facebook/dinov2-small", text: "hf:sentence-transformers/all-MiniLM-L6-v2", align: linear}
  siglip2: {image: "hf:google/siglip2-base-patch16-224"}

method: class_means
blend: {zero_shot: 0.5, check_names: true}
projector: {steps: 100}

search:
  trials: 32
  select: shifted_val
  balance: true
  average: 3
  heads_per_projector: 1  # no projector key is searched, so WIDIn's trials share one anyway
  space:
    method: {choice: [class_means, linear_probe, widin, zero_shot]}
    # Views triple the images to embed, and a second encoder is the better use of that time.
    restyle.train_views: {choice: [0, 2], when: {method: [class_means, linear_probe], candidate: [null]}}
    # Never without prompts that work: restyled images cannot show what a trained head forgets of a joint model.
    blend.zero_shot: {uniform: [0.25, 0.75], when: {method: [class_means, linear_probe, widin]}}
    linear_probe.weight_decay: {loguniform: [1e-2, 5e-1], when: {method: linear_probe}}
    head.lr: {loguniform: [3e-5, 1e-3], when: {method: widin}}
    head.scale: {uniform: [0, 1], when: {method: widin}}
    # SigLIP's text tower reads 64 positions for every word, which makes a projector too slow for a CPU.
    widin.residual: {choice: [image], when: {method: widin, candidate: [siglip2]}}

compare:
  baselines: [zero_shot, linear_probe]
