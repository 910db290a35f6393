# The WIDIn paper's headline experiment, with a search around its settings: train on CUB's photographs of
# birds, and test on paintings of them. The first trial has the paper's values, from shared/widin.yaml.
extends: widin_table1_cub

data: {dataset: cub}
encoders: {image: open_clip:ViT-L-14/openai}

prompts:
  sets:
    bird: ["a photo of {a} {class}, a type of bird"]

search:
  trials: 48
  heads_per_projector: 3
  space:
    loss.instance_alignment: {uniform: [0.25, 2]}
    loss.class_alignment: {uniform: [0.25, 2]}
    projector.lr: {loguniform: [2e-4, 2e-2]}
    head.lr: {loguniform: [3e-5, 3e-3]}
    prompts.use: {choice: [single, mixed, bird]}
