# The rows of GC-CLIP's Table 3: four models, each with five ways to crop.
extends: shared/gc
cropping: {augment: multi_margin}
compare:
  label: ViT-B/32, guided, multi-margin
  rows:
    ViT-B/32, guided, random crops: {cropping: &guided_random {augment: random}}
    ViT-B/32, guided: {cropping: &guided {augment: none}}
    ViT-B/32, random crops: {cropping: &random {guide: none, augment: random}}
    ViT-B/32, whole image: {cropping: &whole {guide: none, augment: none}}
    ViT-B/16, guided, multi-margin: {encoders: &b16 {image: open_clip:ViT-B-16/openai}}
    ViT-B/16, guided, random crops: {encoders: *b16, cropping: *guided_random}
    ViT-B/16, guided: {encoders: *b16, cropping: *guided}
    ViT-B/16, random crops: {encoders: *b16, cropping: *random}
    ViT-B/16, whole image: {encoders: *b16, cropping: *whole}
    ViT-L/14, guided, multi-margin: {encoders: &l14 {image: open_clip:ViT-L-14/openai}}
    ViT-L/14, guided, random crops: {encoders: *l14, cropping: *guided_random}
    ViT-L/14, guided: {encoders: *l14, cropping: *guided}
    ViT-L/14, random crops: {encoders: *l14, cropping: *random}
    ViT-L/14, whole image: {encoders: *l14, cropping: *whole}
    DataComp L/14, guided, multi-margin:
      encoders: &datacomp {image: open_clip:ViT-L-14/datacomp_xl_s13b_b90k}
    DataComp L/14, guided, random crops: {encoders: *datacomp, cropping: *guided_random}
    DataComp L/14, guided: {encoders: *datacomp, cropping: *guided}
    DataComp L/14, random crops: {encoders: *datacomp, cropping: *random}
    DataComp L/14, whole image: {encoders: *datacomp, cropping: *whole}
