# Train on typeset digits; test on handwritten digits and on digits over photographs.
# It downloads three models (1 GB) and no data. It is a short form of the bundled spec `auto`.
extends: auto

data: {layout: digits}
# The first SigLIP is half the download of the second, and copes better with small pictures.
candidates:
  siglip2: null
  siglip: {image: "hf:google/siglip-base-patch16-224"}
encoders: {image_size: 112}
# Ten digits are easy to align.
align: {workers: 2, steps: 60, lr: 3e-3}
# It leaves out `auto`'s camera views, each of which embeds the training images again. So it has one LDA head, not two.
restyle: {train_views: 0}
members:
  - {weight: 2}
  - {weight: 0.25, changes: {method: widin}}

prompts:
  sets:
    digit: ["the digit {class}"]
