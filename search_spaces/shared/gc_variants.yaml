# The five ways to crop that the appendix compares.
extends: shared/gc
cropping: {augment: multi_margin}
compare:
  label: guided, multi-margin
  rows:
    guided, random crops: {cropping: {augment: random}}
    guided: {cropping: {augment: none}}
    random crops: {cropping: {guide: none, augment: random}}
    whole image: {cropping: {guide: none, augment: none}}
