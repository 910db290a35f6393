# GC-CLIP, Figures 10 and 11: accuracy on ImageNetS919 against the largest object size.
# For Figure 12: --set encoders.image=open_clip:ViT-L-14/openai --set name=gc_figure12_sizes
extends: shared/gc_variants

data: {dataset: imagenet-s}
encoders: {image: open_clip:ViT-B-16/openai}
