# The WIDIn paper's headline experiment, with a search around its settings: train on CUB's photographs of
# birds, and test on paintings of them. The first trial has the paper's values, from shared/widin.yaml.
extends: widin_table1_cub
data: {dataset: cub}
encoders: {image: open_clip:ViT-L-14/openai}
prompts:
  zero_shot: null  # Zero-shot gets its pick of the searched sets.
  sets:
    bird: ["a photo of {a} {class}, a type of bird"]
search:
  trials: 48
  heads_per_projector: 3
  space:
    loss.instance_alignment: {uniform: [0.25, 2]}
    loss.class_alignment: {uniform: [0.25, 2]}
    projector.lr: {loguniform: [5e-4, 1e-2]}
    projector.class_temperature: {loguniform: [0.01, 0.1]}
    prompts.use: {choice: [single, mixed, bird]}
    head.lr: {loguniform: [5e-5, 5e-4]}
    head.disentangler_decay: {loguniform: [5, 40]}
    head.scale: {uniform: [0.75, 2.5]}
