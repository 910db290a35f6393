# The rows of GC-CLIP's Table 5: three ImageNet classifiers as published, each with six ways to crop.
extends: shared/gc
encoders: {image: timm:vit_base_patch32_224.augreg_in21k_ft_in1k}
method: supervised
compare:
  label: ViT-B/32, margin 20%
  rows:
    ViT-B/32, margin 20%, random crops: {cropping: &narrow_random {augment: random}}
    ViT-B/32, margin 80%: {cropping: &wide {margin: 0.8}}
    ViT-B/32, margin 80%, random crops: {cropping: &wide_random {margin: 0.8, augment: random}}
    ViT-B/32, whole image: {cropping: &whole {guide: none}}
    ViT-B/32, random crops: {cropping: &random {guide: none, augment: random}}
    ViT-B/16, margin 20%: {encoders: &b16 {image: timm:vit_base_patch16_224.augreg_in21k_ft_in1k}}
    ViT-B/16, margin 20%, random crops: {encoders: *b16, cropping: *narrow_random}
    ViT-B/16, margin 80%: {encoders: *b16, cropping: *wide}
    ViT-B/16, margin 80%, random crops: {encoders: *b16, cropping: *wide_random}
    ViT-B/16, whole image: {encoders: *b16, cropping: *whole}
    ViT-B/16, random crops: {encoders: *b16, cropping: *random}
    ViT-L/16, margin 20%: {encoders: &l16 {image: timm:vit_large_patch16_224.augreg_in21k_ft_in1k}}
    ViT-L/16, margin 20%, random crops: {encoders: *l16, cropping: *narrow_random}
    ViT-L/16, margin 80%: {encoders: *l16, cropping: *wide}
    ViT-L/16, margin 80%, random crops: {encoders: *l16, cropping: *wide_random}
    ViT-L/16, whole image: {encoders: *l16, cropping: *whole}
    ViT-L/16, random crops: {encoders: *l16, cropping: *random}
