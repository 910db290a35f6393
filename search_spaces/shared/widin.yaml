# WIDIn as its paper trains it (4.2 and D.1). Whatever the paper leaves open keeps our default.
# The default schedules take the paper's 5,640 steps on all of CUB. fp32 keeps a table the same on any hardware.
encoders: {image: open_clip:ViT-L-14/openai, precision: fp32, framing: crop}

method: widin
prompts:
  use: single
  sets:
    single: ["the image of {a} {class}"]
    mixed: ["the image of {a} {class}", "the photo of {a} {class}", "{class} in the scene"]
projector: {lr: 2e-3, batch_size: 64}
head: {lr: 1e-4, batch_size: 64}
loss: {instance_alignment: 1, class_alignment: 1, feature: 2, classification: 1}

compare: {baselines: [], seeds: 3}
