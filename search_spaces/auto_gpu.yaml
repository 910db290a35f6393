# auto, with large encoders that need a GPU: the strongest of each kind whose weights are open and ungated.
# SigLIP 2 knows classes by name, in many languages. DINOv2 learnt without text, and tells fine differences
# apart. CLIP's DataComp weights learnt from other data than SigLIP's, so its mistakes are others.
extends: auto

candidates:
  dinov2: {image: "hf:facebook/dinov2-large", text: "hf:sentence-transformers/all-mpnet-base-v2", align: linear}
  siglip2: {image: "hf:google/siglip2-so400m-patch14-384"}
  clip: {image: "open_clip:ViT-L-14/datacomp_xl_s13b_b90k", weight: 0.25}

# WIDIn is whole here: with its projector, and the head's usual schedule.
widin: {residual: worded}
projector: {steps: 300}
head: {steps: 5640, lr: 1e-4, hidden: null}

search: {trials: 24}
