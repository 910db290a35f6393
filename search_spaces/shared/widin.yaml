# WIDIn as its paper trains it (4.2 and D.1). Whatever the paper leaves open keeps our default.
encoders: {image: open_clip:ViT-L-14/openai}

method: widin
prompts:
  use: single
  sets:
    single: ["the image of {a} {class}"]
    mixed: ["the image of {a} {class}", "the photo of {a} {class}", "{class} in the scene"]
projector: {lr: 2e-3, epochs: 60, batch_size: 64}
head: {lr: 1e-4, epochs: 60, batch_size: 64}
loss: {instance_alignment: 1, class_alignment: 1, feature: 2, classification: 1}

compare: {baselines: [], seeds: 3}
