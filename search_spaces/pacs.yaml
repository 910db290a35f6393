# PACS: learn seven classes from photographs alone, and test on paintings, cartoons and sketches.
# For another source: --set data.source=sketch --set name=pacs-sketch
extends: shared/widin

data: {dataset: pacs, source: photo}
encoders: {image: open_clip:ViT-B-16/openai}

search:
  trials: 36
  space:
    loss.instance_alignment: {loguniform: [0.1, 4]}
    loss.class_alignment: {loguniform: [0.1, 4]}
    projector.lr: {loguniform: [5e-4, 1e-2]}
    head.lr: {loguniform: [1e-5, 1e-3]}
    head.scale: {uniform: [0.25, 1.5]}
    prompts.use: {choice: [single, mixed]}

compare: {baselines: [zero_shot, linear_probe, mlp, wise]}
